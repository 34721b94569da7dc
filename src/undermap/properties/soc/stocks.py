"""Carbon contents to stocks, by the mass of fine earth in each horizon."""

import re
from dataclasses import replace

import numpy as np

from undermap.core.arrays import Flags, Floats
from undermap.core.errors import InputError
from undermap.options import TableOptions
from undermap.tables.columns import key, list_columns, numbers, read_cells, refuse_cells, words
from undermap.tables.horizons import ALL_STONES
from undermap.tables.measurements import values_of
from undermap.tables.roles import Role, between, candidates, column_for, looked_at, name_words
from undermap.tables.samples import Samples
from undermap.tables.units import PER_CENT, STOCK_UNITS, Unit, Units, stated_unit

_ROCK_DENSITY = 2.65  # g/cm³, that of quartz
_POSSIBLE_DENSITY = (0.01, 2.7)  # g/cm³

_GRAMS = Unit("g/cm³", "g(per)?(cm3|cc|ml)1?|(t|mg)(per)?m3|kg(dm3|l)")
_KILOGRAMS = Unit("kg/m³", "kg(per)?m3|g(dm3|l)", 0.001)
_DENSITY_UNITS = Units((_GRAMS, _KILOGRAMS, Unit("cg/cm³", "cgcm3", 0.01), Unit("lb/ft³", "lbs?ft3|pcf", 0.0160185)))
_PERCENT = Unit("%", "(wt|mass|vol)?(percent|pct|perc|prozent)c?|(g100g|cm3100cm3)1?", 0.01)
_SHARE_UNITS = Units(
    (
        Unit("fraction", "frac(tion)?|proportion|gg|kgkg|cm3cm3|m3m3"),
        _PERCENT,
        Unit("‰", "gkg1?|cm3dm3|permille", 0.001),
    )
)

_WOSIS = "(value)?(avg)?"
_WHOLE_SOIL = (
    f"bdws(od|33|ad|fm|ns){_WOSIS}|(lyr)?(bd|bulkdensity)(of)?(whole|tot).*|(whole|total)(soil)?(bd|bulkdensity).*"
)
_DENSITY = Role(
    "bulk density",
    "--bulk-density",
    (
        f"(bd|bulkdensity)(of)?fine(earth)?|fine(earth)?(bd|bulkdensity)|bdfe|bldfie|bdfi(od|33|ad|fm|ns){_WOSIS}"
        "|(lyr)?bdsamp",
        r"(soil|dry){0,2}(bd|bld|blk?dens|bulkdens(ity)?|bdod|dbod|db(thirdbar|ovendry)r?|lagerungsdichte"
        r"|densiteapparente|densidada?e?aparente)\d*(gcm3|gcc|kgm3|mgm3|tm3|kgdm3)?",
        f"(dry|soil)density|dbd|(?!.*(sd|std|err|method|wet)).*bulkdens.*|{_WHOLE_SOIL}",
    ),
    word="bd|bld",
    unless="sd|se|std|err(or)?|method|wet|id|no|n|depth|mass|weight|vol(ume)?",
    states_units=_DENSITY_UNITS.in_header,
    holds=between(0.01, 2900),
)
_KINDS = "rocks?(?=content|vol|percent|pct)|stones?|stoniness|gravels?|skeleton|skelett|(coarse|rock)frag(ment)?s?"
_CODES = f"crf(vol)?|cf(vo|gr){_WOSIS}|cfpc|cfrag|fragvol[cr]?|wpg2"  # of ISRIC and the USDA, all in per cent
_STONES = Role(
    "stones",
    "--stones",
    (f"({_KINDS}|cf|coarse)(content)?(vol(ume)?|vv)?(percent|pct|frac(tion)?)?(vol(ume)?|vv)?|{_CODES}",),
    word=f"{_KINDS}|fragments?|frags?|coarse|cf|crf",
    unless="sand|silt|surface|cover|size|class|type|shape|method|density|bd|depth|roots?|woody|free|factor|sd|se|o?c|soc",
    holds=between(0, 1000),
)
_BY_MASS = re.compile(r"\b(wt|w (w|pct)|ww|m m|mass[ae]?|weight|gew|grav(imetric)?|k?g( ?100 ?g| k?g)|gkg|cfgr|wpg2)\b")
_AMOUNT = re.compile(r"\b(k?g|grams?|cm3|cc|ml|(?<!by )(mass|weight|wt))$")


def as_stock_per_centimetre(every: Samples, contents: Samples, options: TableOptions) -> Samples:
    """The ``contents`` that were read from ``every`` horizon, as t C/ha in 1 cm of it.

    A horizon whose density or stones are missing or impossible is dropped.
    """
    if not len(contents):
        return contents
    if contents.units not in PER_CENT:
        raise InputError(
            f"--stock needs carbon contents, in % or g/kg, but {contents.target_name!r} is a stock already."
        )
    samples, density_column = column_for(contents, _DENSITY, options.bulk_density)
    if density_column is None:
        raise InputError(
            f"--stock needs bulk density. Name its column with --bulk-density, among: {list_columns(samples.table)}."
        )
    density, unit = _density(samples, density_column)
    whole_soil = bool(re.fullmatch(_WHOLE_SOIL, key(density_column)))
    told = f"{density_column}, in {unit.name}, of the {'whole soil' if whole_soil else 'fine earth'}"
    samples = samples.read_as(**{_DENSITY.name: told})
    faults = _faults(samples, density_column, density, *_POSSIBLE_DENSITY, "is no bulk density in g/cm³ or kg/m³")
    solid: list[int] = []

    if (column := _stones_column(samples, options.stones)) is None:
        samples = samples.noting("No column of stones was found, so stocks assume none. Name one with --stones.")
    else:
        share, unit = _share(samples, column)
        by_mass = _is_by_mass(samples, column)
        how = "mass" if by_mass else "volume"
        how += f", as stones of {_ROCK_DENSITY} g/cm³" if by_mass != whole_soil else ""
        samples = samples.read_as(stones=f"{column}, {unit.name} by {how}")
        faults |= _faults(samples, column, share, 0, 1, "is not a share of the soil")
        with np.errstate(invalid="ignore", divide="ignore"):
            density = _fine_earth(density, share, by_mass=by_mass, whole_soil=whole_soil)
        faults[f"impossible value: {column} outweigh {density_column}"] = density < 0
        solid = every.rows[np.isclose(read_cells(every, column).values * unit.factor, 1)].tolist()

    # 1 g/cm² is 100 t/ha, which cancels the per cent.
    factor = PER_CENT[str(samples.units)] * density
    error = None if samples.error is None else samples.error * factor
    samples = replace(samples, target=values_of(samples) * factor, error=error, units=STOCK_UNITS)
    kept = np.ones(len(samples), bool)
    for reason, unusable in faults.items():
        samples, kept = samples.without(unusable[kept], reason), kept & ~unusable
    return replace(samples, dropped=samples.dropped | {row: ALL_STONES for row in solid if row in samples.dropped})


def _fine_earth(density: Floats, share: Floats, *, by_mass: bool, whole_soil: bool) -> Floats:
    """Its grams in 1 cm³ of the horizon."""
    if whole_soil:
        return density * (1 - share) if by_mass else density - share * _ROCK_DENSITY
    return (1 - share) / ((1 - share) / density + share / _ROCK_DENSITY) if by_mass else density * (1 - share)


def _faults(samples: Samples, column: str, values: Floats, low: float, high: float, wrong: str) -> dict[str, Flags]:
    """The rows that cannot be used, by reason. Many impossible values mean that the units are wrong."""
    impossible = (values < low) | (values > high)
    if (impossible & (values != 0)).sum() > max(0.25 * np.isfinite(values).sum(), 5):
        refuse_cells(samples, column, impossible, f"{wrong}. Check the column and its units")
    return {f"no value of {column}": np.isnan(values), f"impossible value: {column} {wrong}": impossible}


def _density(samples: Samples, column: str) -> tuple[Floats, Unit]:
    values, unit = numbers(samples, column), stated_unit(samples, column, _DENSITY_UNITS)
    if unit is None and (values > 10).sum() > (values > 0).sum() / 2:
        if (values > 300).sum() < 0.1 * (values > 0).sum():  # Peat in the one is mineral soil in the other.
            remedy = f"Rename the column to {column}_kg_m3 or {column}_cg_cm3"
            refuse_cells(samples, column, values > 10, f"may be in kg/m³ or in cg/cm³. {remedy}")
        unit = _KILOGRAMS
    unit = unit or _GRAMS
    return values * unit.factor, unit


def _stones_column(samples: Samples, given: str | None) -> str | None:
    """One by volume comes before one by mass, which needs the stones' density."""
    found = [] if given else candidates(samples, _STONES)
    by_volume = [each for each in found if not _is_by_mass(samples, each.column)]
    if by_volume and 2 * max(each.suitable for each in by_volume) >= max(each.suitable for each in found):
        samples = replace(samples, table=samples.table[[each.column for each in by_volume]])
    return column_for(samples, _STONES, given)[1]


def _is_by_mass(samples: Samples, column: str) -> bool:
    beside = read_cells(looked_at(samples), column).unit or ""
    return bool(_BY_MASS.search(_spelled(f"{column} {samples.units_row.get(column, '')} {beside}")))


def _spelled(text: str) -> str:
    return " ".join(name_words(text))


def _share(samples: Samples, column: str) -> tuple[Floats, Unit]:
    values, unit = numbers(samples, column), stated_unit(samples, column, _SHARE_UNITS)
    stated = _spelled(f"{column} {samples.units_row.get(column, '')}")
    if unit is None and re.fullmatch(_CODES, key(column)):
        unit = _PERCENT
    elif unit is None and _AMOUNT.search(stated):
        remedy = f"Give a share of the soil, in a column such as {words(column)[0]}_mass_percent"
        refuse_cells(samples, column, values > 0, f"may be an amount in the sample. {remedy}")
    # Among fractions, one value above 1 is a slip.
    if unit is None and (values > 1).sum() <= 0.1 * (values > 0).sum():
        remedy = f"Rename the column to {column}_percent or {column}_fraction"
        refuse_cells(samples, column, values > 0, f"may be a percentage or a fraction. {remedy}")
    if unit is None or (unit.factor == 1 and (values > 1).sum() > (values > 0).sum() / 2):
        unit = _PERCENT  # "Coarse fraction" names the stones, and not their unit.
    return values * unit.factor, unit
