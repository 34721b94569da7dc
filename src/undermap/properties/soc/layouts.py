"""Tables of soil organic carbon: LUCAS and anyone's own, as contents or as stocks."""

import re
from dataclasses import replace

import numpy as np

from undermap.core.arrays import Floats
from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.options import PredictOptions, TableOptions
from undermap.tables.columns import find_column, list_columns, numbers, recognise, refuse_cells, require_column, words
from undermap.tables.files import open_table
from undermap.tables.measurements import (
    NOT_MEASURED,
    chosen_target,
    converted,
    target_role,
    values_of,
    with_target,
    within,
)
from undermap.tables.roles import between, candidates
from undermap.tables.samples import Samples
from undermap.tables.units import (
    CONTENTS,
    PER_CENT,
    PER_MILLE,
    PERCENT,
    STOCK_UNITS,
    STOCKS,
    Unit,
    Units,
    row_units,
    stated_unit,
    states_units,
)

CARBON = Units((*CONTENTS.units, *STOCKS.units), "--units", "(s?oc|carbon)?units?")
_DENSITY = Units((Unit("g/cm³", "g(cm3|cc)|(t|mg)m3|kg(dm3|l)"), Unit("kg/m³", "kgm3", 0.001)))
_SHARE = Units((Unit("fraction", "frac(tion)?|proportion"), Unit("%", PERCENT.spellings, 0.01)))
_CARBON = "soc|oc|toc|corg|orgc|orcdrc|(soil|total)?org(anic)?carb(on)?|organicc"
_MATTER = (
    "s?om|mos?|loi|humus(gehalt)?|(soil)?org(anic)? ?mat(ter)?|loss ?on ?ignition|ignition ?loss|gluhverlust|"
    "organische ?(substanz|stof)|materia ?organica|matieres? ?organiques?"
)
_CONTENT = "(content)?(percent|pct|[dm]?gkg1?|ppm|g100g)?"
_OF_CARBON = target_role(
    CARBON,
    f"({_CARBON}){_CONTENT}",
    rf"({_CARBON}|carbon|c)(stock)?(tc?ha|mgc?ha|kgc?m2)|({_CARBON})stock\d*",
    word=_CARBON,
    unless=f"{NOT_MEASURED}|stocks?|density|depth|change|delta|d13c|pom|maom|particulate|dissolved|cn|tn|om",
    holds=between(0, np.inf),
)
_OF_MATTER = replace(_OF_CARBON, names=(rf"({_MATTER})\d*{_CONTENT}",), word="s?om|loi|humus", unless=NOT_MEASURED)
_DENSITIES = r"(bd|bulkdens(ity)?|bdod|bdfe|bdfine|dbod|lagerungsdichte)(\d+)?(gcm3|gcc|kgm3|mgm3|tm3|kgdm3)?"
_STONES = (
    "(stones?|stoniness|stonecontent|gravel|cf|cfvo|coarse|(coarse|rock)frag(ment)?s?)(vol)?(percent|pct|frac(tion)?)?"
)
_MOST_PERCENT = 70.0  # Pure organic matter is about 58% carbon.
_MOST_STOCK = 20_000.0  # t C/ha, in the deepest peat
_POSSIBLE_DENSITY = (0.01, 2.9)  # g/cm³


def read_carbon(samples: Samples, target: str | None, options: TableOptions) -> Samples:
    """Contents stay in % or g/kg, and others are given in g/kg. Stocks are in t C/ha."""
    roles = (_OF_MATTER, _OF_CARBON) if options.carbon_fraction else (_OF_CARBON, _OF_MATTER)
    role = next((role for role in roles if any(each.suitable for each in candidates(samples, role))), _OF_CARBON)
    samples, column = chosen_target(samples, target, role, "soc")
    samples, fraction = _carbon_fraction(samples, column, options.carbon_fraction)
    names = samples.table.columns
    lucas = recognise([column], "oc") and recognise(names, "pointid") and recognise(names, "(th|gps)lat|nuts0")
    fallback = "g/kg" if lucas or recognise([column], "orcdrc") else None  # ISRIC's code includes its units.
    samples = with_target(samples, column, options, CARBON, fallback)
    units = row_units(samples, column, CARBON, options.units, fallback)
    error = None if samples.error is None else samples.error * fraction
    samples = replace(samples, target=values_of(samples) * fraction, error=error)
    contents = [name for name in units.used if name in PER_CENT]
    if not len(samples):
        return samples
    if not contents:
        return within(converted(samples, units, STOCK_UNITS), 0, _MOST_STOCK)
    if len(contents) < len(units.used):
        mixed = " and ".join(units.used)
        raise InputError(f"{samples.name} mixes {mixed} in {column!r}. Choose one kind with --where.")
    unit = PERCENT if "%" in contents else PER_MILLE
    most = min(_MOST_PERCENT, 100 * fraction) / unit.factor
    return within(converted(samples, units, unit.name, unit), 0, most, tolerated=0.05)


def _carbon_fraction(samples: Samples, column: str, given: float | None) -> tuple[Samples, float]:
    """The share of the column's values that is carbon. What its name says first decides: OC_from_LOI is carbon."""
    name = " ".join(words(re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", column).replace("(", " of ")))
    said = re.search(rf"\b((?P<carbon>(({_MATTER}) )?({_CARBON}|carbon|c))|{_MATTER})\d*{_CONTENT}\b", name)
    if said and said["carbon"]:
        note = f"By its name {column} is carbon already, so --carbon-fraction was not applied to it."
        return samples.noting(note) if given else samples, 1.0
    if given:
        return samples.noting(f"{column} is organic matter, and was multiplied by {given:g} to give carbon."), given
    if said:
        raise InputError(
            f"By its name, {column!r} in {samples.name} is organic matter, of which only about half is carbon. Add "
            "--carbon-fraction to convert it (0.58 is customary), or drop --property soc to map it as it is."
        )
    return samples, 1.0


def as_stock_per_centimetre(samples: Samples, options: TableOptions) -> Samples:
    """Each horizon's content as t C/ha in 1 cm of it; NaN where its density or stones are missing."""
    if samples.units not in PER_CENT:
        raise InputError(
            f"--stock needs carbon contents, in % or g/kg, but {samples.target_name!r} is a stock already."
        )
    stones = options.stones or recognise(samples.table.columns, _STONES)
    share = np.zeros(len(samples)) if stones is None else _stones(samples, require_column(samples, stones, "--stones"))
    if stones is None:
        samples = samples.noting("No column of stones was found, so stocks assume none. Name one with --stones.")
    # 1 g/cm² is 100 t/ha, which cancels the per cent.
    factor = PER_CENT[str(samples.units)] * _density(samples, options) * (1 - share)
    error = None if samples.error is None else samples.error * factor
    return replace(samples, target=values_of(samples) * factor, error=error, units=STOCK_UNITS)


def units_to_assume(options: PredictOptions, target: str, units: str | None) -> str | None:
    """A column that states no units, and is named like the one that a model learnt from, has the model's."""
    table = open_table(options.points, options=options)
    if (column := find_column(table.table, target)) is None or states_units(table, column, CARBON, None):
        return None
    notice(f"{column} states no units, and is read in the model's ({units}). If it is not, give --units.")
    return units


def _density(samples: Samples, options: TableOptions) -> Floats:
    name = options.bulk_density or recognise(samples.table.columns, _DENSITIES)
    if name is None:
        raise InputError(
            f"--stock needs bulk density. Name its column with --bulk-density, among: {list_columns(samples.table)}."
        )
    column = require_column(samples, name, "--bulk-density")
    values, unit = numbers(samples, column), stated_unit(samples, column, _DENSITY)
    values = values * (unit.factor if unit else 0.001 if (values > 500).any() else 1.0)
    impossible = (values < _POSSIBLE_DENSITY[0]) | (values > _POSSIBLE_DENSITY[1])
    refuse_cells(samples, column, impossible, "is no bulk density in g/cm³ or kg/m³. Correct the cell or empty it")
    return values


def _stones(samples: Samples, column: str) -> Floats:
    values, unit = numbers(samples, column), stated_unit(samples, column, _SHARE)
    if unit is None and not (values > 1).any():
        remedy = f"Rename the column to {column}_percent or {column}_fraction"
        refuse_cells(samples, column, values > 0, f"may be a percentage or a fraction. {remedy}")
    values = values * (unit.factor if unit else 0.01)
    refuse_cells(samples, column, (values < 0) | (values > 1), "is not a share of the soil's volume. Correct it")
    return values
