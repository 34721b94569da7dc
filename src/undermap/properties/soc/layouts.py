"""Tables of soil organic carbon: LUCAS and anyone's own, as contents or as stocks."""

import re
from dataclasses import replace

import numpy as np

from undermap.core.errors import InputError
from undermap.core.progress import notice
from undermap.options import PredictOptions, TableOptions
from undermap.tables.columns import find_column, recognise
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
from undermap.tables.roles import between, candidates, name_words
from undermap.tables.samples import Samples
from undermap.tables.units import (
    CONTENTS,
    PER_CENT,
    PER_MILLE,
    PERCENT,
    STOCK_UNITS,
    STOCKS,
    Units,
    row_units,
    states_units,
)

CARBON = Units((*CONTENTS.units, *STOCKS.units), "--units", "(s?oc|carbon)?units?")
_CARBON = "soc|oc|toc|corg|orgc|orcdrc|(soil|total)?org(anic)?carb(on)?|organicc"
_MATTER = (
    "(s ?)?o ?m|m ?o( ?s)?|l ?o ?i|humus(gehalt)?|loss ?on ?ignition|ignition ?loss|gluhverlust|"
    "(soil)?org(an(ic|ische)?)? ?(m|mat(ter|erial)?|subst(anz|ance)?|stof)|"
    "(m|mat(eria|ieres?)?|sost(anza)?) ?org(an(ica|iques?)?)?"
)
_ISRIC = "orcdrc|orgcvalueavg"  # codes that include their units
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
_MOST_PERCENT = 70.0  # Pure organic matter is about 58% carbon.
_MOST_STOCK = 20_000.0  # t C/ha, in the deepest peat


def read_carbon(samples: Samples, target: str | None, options: TableOptions) -> Samples:
    """Contents stay in % or g/kg, and others are given in g/kg. Stocks are in t C/ha."""
    roles = (_OF_MATTER, _OF_CARBON) if options.carbon_fraction else (_OF_CARBON, _OF_MATTER)
    role = next((role for role in roles if any(each.suitable for each in candidates(samples, role))), _OF_CARBON)
    samples, column = chosen_target(samples, target, role, "soc")
    samples, fraction = _carbon_fraction(samples, column, options.carbon_fraction)
    names = samples.table.columns
    lucas = recognise([column], "oc") and recognise(names, "pointid") and recognise(names, "(th|gps)lat|nuts0")
    fallback = "g/kg" if lucas or recognise([column], _ISRIC) else None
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
    name = " ".join(name_words(column.replace("(", " of ")))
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


def units_to_assume(options: PredictOptions, target: str, units: str | None) -> str | None:
    """A column that states no units, and is named like the one that a model learnt from, has the model's."""
    table = open_table(options.points, options=options)
    if (column := find_column(table.table, target)) is None or states_units(table, column, CARBON, None):
        return None
    notice(f"{column} states no units, and is read in the model's ({units}). If it is not, give --units.")
    return units
