"""Every option, declared once. The command line and the Python signatures are both made from these classes."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from math import inf, nan
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

lazy import pandas as pd

from undermap.core.errors import InputError, require_choice

type File = str | Path
type Table = File | pd.DataFrame
type Ground = Table | Sequence[float]
type Names = File | Sequence[File]
type Numbers = float | str | Sequence[float]
type ModelSource = Any  # a path, a Model, or the result of ``fit``
Scheme = Literal["matched", "random", "block", "group"]


class Limits(NamedTuple):
    low: float
    high: float
    rule: str  # follows the option's name in the message


class Help(NamedTuple):
    text: str
    metavar: str | None = None  # default: the choices
    limits: Limits | None = None
    needed: bool = False  # on the command line, though Python has a default


class Option(NamedTuple):
    name: str
    type: Any
    default: Any
    help: Help
    positional: bool  # in Python

    @property
    def flag(self) -> str:
        return "-" * min(len(self.name), 2) + self.name.replace("_", "-")

    @property
    def choices(self) -> tuple[str, ...]:
        literals = (get_args(kind) for kind in (self.type, *get_args(self.type)) if get_origin(kind) is Literal)
        return next(literals, ())

    @property
    def plain_type(self) -> type:
        """What its text on the command line is read as."""
        return next((kind for kind in (bool, int, float) if self.type in (kind, kind | None)), str)

    def check(self, value: Any) -> None:
        if self.choices:
            require_choice(self.flag, value, self.choices)
        if limits := self.help.limits:
            is_number = isinstance(value, Integral if self.plain_type is int else Real)
            if not is_number or not limits.low <= value <= limits.high:
                raise InputError(f"{self.flag} {limits.rule}, not {value!r}.")


@dataclass(frozen=True)
class Options:
    """A command's options inherit from each group that it takes, and so can be handed to any step of that group."""

    def __post_init__(self) -> None:
        for option in self.declared():
            if (value := getattr(self, option.name)) is not None:
                option.check(value)

    @classmethod
    def declared(cls) -> list[Option]:
        """Those that Python takes by position, in that order; then the command's own; then each group's."""
        names = [name for group in cls.__mro__[:-1] for name in group.__annotations__]
        ordered = sorted(fields(cls), key=lambda field: names.index(field.name) if field.kw_only else -1)
        return [Option(f.name, get_args(f.type)[0], f.default, get_args(f.type)[1], not f.kw_only) for f in ordered]

    def as_group[Group: Options](self, group: type[Group]) -> Group:
        """The same options for a step that takes more, with the defaults for the rest."""
        return group(**{field.name: getattr(self, field.name) for field in fields(group) if field.name in vars(self)})

    def first_given(self, *names: str) -> str | None:
        return next((name for name in names if (value := getattr(self, name)) is not None and value is not False), None)


# Options that stand alone in some commands and within a group in others.
_Samples = Annotated[
    Table | Sequence[Table], Help("Tables of measurements: CSV, Excel, Parquet or a vector file.", "SAMPLES...")
]
_Target = Annotated[str | None, Help("The column that holds the measurements.", "COL")]
_OutFolder = Annotated[File | None, Help("The folder to write into.", "DIR", needed=True)]
_OutFile = Annotated[File | None, Help("The file to write.", "FILE", needed=True)]
_Model = Annotated[
    ModelSource, Help("A model.undermap file or its folder; in Python, also the result of fit.", "MODEL")
]
_Year = Annotated[int | str | None, Help("The annual layer, or a column of years or dates.", "YEAR|COL")]
_Property = Annotated[
    str | None, Help("A preset of units, transform, scale, covariates and extra outputs.", "{properties}")
]
_Region = Annotated[
    Ground | None, Help("Where the model is used: a vector file, a raster, points, or west,south,east,north.", "R")
]
_Transform = Annotated[
    Literal["auto", "none", "log"] | None,
    Help("The scale on which the target is modelled. Default: the preset's, else auto."),
]
_Depths = Annotated[Numbers | None, Help("The depths to predict at, in metres.", "M,...")]
_LEVELS = Limits(0.5, 0.999, "is a share from 0.5 to 0.999, such as 0.9")
_OtherLevel = Annotated[
    float | None, Help("The share of true values that intervals should hold. Default: the model's.", "P", _LEVELS)
]


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    seed: Annotated[
        int,
        Help(
            "The same seed gives the same result on any number of threads.",
            "N",
            Limits(0, 2**31 - 1, f"must be a whole number from 0 to {2**31 - 1}"),
        ),
    ] = 0
    threads: Annotated[
        int | None, Help("Default: one for each core.", "N", Limits(1, inf, "must be a whole number of at least 1"))
    ] = None
    overwrite: Annotated[bool, Help("Replace existing outputs.")] = False
    quiet: Annotated[bool, Help("Print nothing but errors.")] = False
    yes: Annotated[bool, Help("Go ahead with a very large download.")] = False


@dataclass(frozen=True, kw_only=True)
class PositionOptions(Options):
    encoding: Annotated[
        str | None, Help("Of a text file that is not UTF-8, UTF-16 or Windows' Western, such as cp1250.", "NAME")
    ] = None
    separator: Annotated[str | None, Help("Between the cells of a text file, if it is not recognised.", "CHAR")] = None
    x: Annotated[str | None, Help("The column of longitudes or eastings, if it is not recognised by name.", "COL")] = (
        None
    )
    y: Annotated[str | None, Help("The column of latitudes or northings.", "COL")] = None
    crs: Annotated[
        Any, Help("The coordinates' reference system, such as EPSG:32755. Default: WGS84 degrees.", "CRS")
    ] = None
    where: Annotated[
        str | None, Help("Use only the rows that match, such as \"depth < 30 and country == 'FR'\".", "EXPR")
    ] = None


@dataclass(frozen=True, kw_only=True)
class TableOptions(PositionOptions):
    year: _Year = None
    censored: Annotated[Literal["drop", "half"] | None, Help("What to do with values such as '< LOD' and '<0.5'.")] = (
        None
    )
    property: _Property = None
    units: Annotated[str | None, Help("The target's units, where they cannot be read from the file.", "U")] = None
    bounds: Annotated[
        str | Sequence[float | None] | None,
        Help("The values that the quantity can take, where its units do not say. Either may be blank.", "LOW,HIGH"),
    ] = None
    depth: Annotated[str | None, Help("The depth of each measurement.", "COL")] = None
    depth_units: Annotated[
        str | None, Help("The units of depths, where they cannot be read from the file.", "m|cm|ft")
    ] = None
    correction: Annotated[
        Literal["harrison", "none"] | None, Help("The correction that bottom-hole temperatures need.")
    ] = None
    error: Annotated[str | None, Help("Each measurement's standard deviation, in the target's units.", "COL")] = None
    error_scale: Annotated[
        Literal["log", "linear"] | None,
        Help("Whether --error is a deviation of the natural logarithm, if its name does not say."),
    ] = None
    group: Annotated[str | None, Help("Rows that are held out together, such as a well or a farm.", "COL")] = None
    dataset: Annotated[str | None, Help("The survey or country of each row, for results by dataset.", "COL")] = None
    join: Annotated[Table | None, Help("A table of soil horizons to join to the sites.", "FILE")] = None
    join_on: Annotated[str | None, Help("The column that links sites to horizons, or SITE_COL=HORIZON_COL.", "COL")] = (
        None
    )
    interval: Annotated[
        str | Sequence[float] | None,
        Help("The depth interval in cm that horizons are averaged over, such as 0-30.", "TOP-BOTTOM"),
    ] = None
    stock: Annotated[
        bool, Help("Model the carbon stock over --interval, in t C/ha, from contents, bulk density and stones.")
    ] = False
    bulk_density: Annotated[
        str | None, Help("The fine earth's bulk density, if it is not recognised by name.", "COL")
    ] = None
    carbon_fraction: Annotated[
        float | None,
        Help(
            "The target is organic matter, of which this share is carbon.",
            "F",
            Limits(0.3, 0.7, "is a share from 0.3 to 0.7, such as 0.58"),
        ),
    ] = None
    stones: Annotated[str | None, Help("The share of stones, if it is not recognised by name.", "COL")] = None


@dataclass(frozen=True, kw_only=True)
class PredictorOptions(Options):
    embeddings: Annotated[
        File | None,
        Help(
            "A raster, a folder of rasters, an archive's root (folder or URL), or 'earthengine'. "
            "Default: the table's own, else the public archive.",
            "SOURCE",
        ),
    ] = None
    year: _Year = None
    scale: Annotated[
        Numbers | None, Help("The side in metres of the square that predictors are averaged over.", "M,...")
    ] = None
    covariates: Annotated[
        Names | None, Help("Further predictors: columns, rasters, or built-in ones such as slope.", "NAME,...")
    ] = None
    categorical: Annotated[
        Names | None, Help("Predictors that are classes: columns, rasters or FILE:FIELD polygons.", "NAME,...")
    ] = None
    dem: Annotated[File | None, Help("Elevation for terrain covariates. Default: Copernicus DEM.", "SOURCE")] = None
    bare_soil: Annotated[Literal["strict", "inverse"], Help("Which observations count as bare soil.")] = "strict"

    @property
    def fixed_year(self) -> int | None:
        """The year that ``--year`` gives, unless it names a column."""
        return int(str(self.year)) if str(self.year).isdigit() else None


@dataclass(frozen=True, kw_only=True)
class AreaOptions(Options):
    region: _Region = None
    mask: Annotated[
        Ground | None,
        Help("Narrow the region to these polygons, or a raster's non-zero cells. 'none' lifts a model's.", "R"),
    ] = None
    resolution: Annotated[
        float | None,
        Help("The map's cell size in metres.", "M", Limits(1e-9, 1e6, "is a cell size in metres, such as 30")),
    ] = None


@dataclass(frozen=True, kw_only=True)
class InputOptions(AreaOptions, PredictorOptions, TableOptions, RunOptions):
    """What it takes to read a table and give its rows their predictors."""


@dataclass(frozen=True, kw_only=True)
class MappingOptions(AreaOptions, RunOptions):
    depths: _Depths = None
    isotherm: Annotated[
        Numbers | None, Help("For temperature, also map the depth at which these °C are reached.", "C,...")
    ] = None
    like: Annotated[File | None, Help("Make the map on this raster's grid.", "RASTER")] = None
    scheduler: Annotated[str | None, Help("Compute the tiles on the Dask cluster with this scheduler.", "ADDRESS")] = (
        None
    )


@dataclass(frozen=True)
class SurveyOptions(InputOptions):
    """What every command that learns from measurements takes."""

    samples: _Samples
    target: _Target = None
    out: _OutFolder = None


@dataclass(frozen=True, kw_only=True)
class FitOptions(SurveyOptions):
    """Validate and fit a model, and write it with its report."""

    learner: Annotated[str, Help("kriging, forest, boosted, network or linear.", "NAME")] = "kriging"
    transform: _Transform = None
    cv: Annotated[Scheme, Help("How rows are held out.")] = "matched"
    level: Annotated[float, Help("The share of true values that intervals should hold.", "P", _LEVELS)] = 0.9


@dataclass(frozen=True)
class MakeMapOptions(FitOptions, MappingOptions):
    """Sample, fit and predict in one go: a map with its report."""

    out: Annotated[File, Help("The folder to write into.", "DIR", needed=True)] = "run"


@dataclass(frozen=True)
class SampleOptions(PositionOptions, PredictorOptions, RunOptions):
    """Attach embeddings and covariates to every row of a table."""

    samples: _Samples
    out: _OutFile = None
    _: KW_ONLY
    property: _Property = None
    region: _Region = None


@dataclass(frozen=True)
class PredictOptions(MappingOptions, InputOptions):
    """Map a region with a model, or predict at points."""

    model: _Model
    out: _OutFile = None
    _: KW_ONLY
    points: Annotated[Table | None, Help("Predict at these rows, not on a grid.", "TABLE")] = None
    target: Annotated[str | None, Help("With --points, score the model on these independent measurements.", "COL")] = (
        None
    )
    format: Annotated[str | None, Help("For Vs30: nehrp, asce7-22, eurocode8, openquake or shakemap.", "NAME")] = None
    level: _OtherLevel = None


@dataclass(frozen=True, kw_only=True)
class CompareOptions(SurveyOptions):
    """Score feature sets, learners and validation schemes on shared folds."""

    learner: Annotated[
        Names | None, Help("Of kriging, forest, boosted, linear and network. Default: the first four.", "NAME,...")
    ] = None
    cv: Annotated[
        Names | None, Help("Of matched, random, block and group. Default: matched, random and any group.", "SCHEME,...")
    ] = None
    features: Annotated[
        Names | None, Help("Such as embeddings,embeddings+slope,covariates,position. Default: each part.", "SET,...")
    ] = None
    reference: Annotated[
        Names | None, Help("Existing maps, in the target's units, to score on the same rows.", "RASTER,...")
    ] = None
    subset: Annotated[
        Ground | None, Help("Score only the rows in this region, or in the polygons of FILE:FIELD=VALUE.", "R")
    ] = None
    protocol: Annotated[Literal["paper"] | None, Help("Repeat the published experiment on the --property.")] = None
    save: Annotated[bool, Help("Also fit the winner to all the samples, and write it as model.undermap.")] = False
    transform: _Transform = None
    group: Annotated[
        str | None,
        Help("Rows that are held out together: a column; or polygons, as FILE:FIELD, for --cv group.", "COL"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(SurveyOptions):
    """Find which embedding dimensions matter, where, and what they observe."""

    by: Annotated[str | None, Help("Strata for the correlations, such as the soil type.", "COL")] = None
    bootstraps: Annotated[
        int, Help("Bootstrap forests for each dataset.", "N", Limits(2, inf, "must be a whole number of at least 2"))
    ] = 200
    trees: Annotated[
        int | None,
        Help(
            "Trees in every forest. Default: 700 in a bootstrap, 1,000 otherwise.",
            "N",
            Limits(1, inf, "must be a whole number of at least 1"),
        ),
    ] = None
    covariates: Annotated[
        Names | None,
        Help(
            "What to interpret the dimensions with: columns, rasters, or built-in ones such as sentinel1.", "NAME,..."
        ),
    ] = None
    categorical: Annotated[
        Names | None,
        Help("Classes to interpret the dimensions with: columns, rasters or FILE:FIELD polygons.", "NAME,..."),
    ] = None


@dataclass(frozen=True)
class SuggestOptions(PredictorOptions, PositionOptions, RunOptions):
    """Choose where to sample next, design a first survey, or draw a sample to audit a map."""

    model: Annotated[
        ModelSource, Help("A model.undermap file or its folder. Without one, a first survey is designed.", "[MODEL]")
    ] = None
    n: Annotated[
        int | None, Help("How many places.", "N", Limits(1, 1000, "is the number of places, from 1 to 1,000"), True)
    ] = None
    out: _OutFile = None
    _: KW_ONLY
    region: _Region = None
    mask: Annotated[Ground | None, Help("Where one may dig: polygons, or a raster's non-zero cells.", "R")] = None
    points: Annotated[Table | None, Help("Choose among these candidates.", "TABLE")] = None
    spacing: Annotated[
        float,
        Help(
            "The least distance in metres between two new places.",
            "M",
            Limits(0, 1e12, "is a distance in metres, such as 100"),
        ),
    ] = 0.0
    audit: Annotated[bool, Help("Draw a stratified random sample, for an independent test of the map.")] = False
    depths: _Depths = None


@dataclass(frozen=True)
class SummarizeOptions(PredictorOptions, RunOptions):
    """Give the mean of each field or district with its interval, and tonnes for a stock."""

    model: _Model
    zones: Annotated[Table, Help("A vector file of polygons.", "FILE")]
    out: _OutFile = None
    _: KW_ONLY
    mask: Annotated[
        Ground | None, Help("Count only the ground in these polygons, or in a raster's non-zero cells.", "R")
    ] = None
    depths: _Depths = None
    level: _OtherLevel = None


@dataclass(frozen=True)
class DemoOptions(RunOptions):
    """Map a simulated landscape, offline."""

    out: Annotated[File, Help("The folder to write into.", "DIR")] = "undermap-demo"


@dataclass(frozen=True)
class DoctorOptions(Options):
    """Try each outside service, and say what to do about failures."""


def as_list(value: Any) -> list[Any]:
    """The items of an option given as ``"a,b"``, as a sequence, or as one value."""
    if value is None:
        return []
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return list(value) if isinstance(value, Iterable) else [value]


def as_numbers(option: str, value: Any) -> list[float]:
    try:
        return [float(item) for item in as_list(value)]
    except TypeError, ValueError:
        raise InputError(f"{option} takes numbers separated by commas, such as 10,1000, not {value!r}.") from None


def parse_bounds(given: Any) -> tuple[float, float]:
    """``--bounds``, which are in the units of the map."""
    try:
        low, high = given.split(",") if isinstance(given, str) else given
        low, high = (
            float(end if end is not None and str(end).strip() else open_end)
            for end, open_end in ((low, "-inf"), (high, "inf"))
        )
    except TypeError, ValueError:
        low = high = nan
    if not low < high:
        raise InputError(f"--bounds takes the lowest and the highest value, such as 0,14 or 0, but not {given!r}.")
    return low, high
