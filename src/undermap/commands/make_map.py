"""``undermap map``."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from undermap.commands.fit import FIT_FILES, FitResult, build, method_of, with_applicable_share, write_fit
from undermap.commands.inputs import INPUT_OPTIONS, open_inputs
from undermap.commands.maps import MapPlan, usual_product
from undermap.core.arrays import State
from undermap.core.options import Options
from undermap.core.outputs import input_paths, refuse_existing, staged
from undermap.core.running import RunOptions, running
from undermap.features.recipe import MapOptions
from undermap.learners.estimator import MethodOptions
from undermap.mapping.writing import output_paths

MAP_NAME = "map.tif"


@dataclass(frozen=True)
class MapResult(FitResult):
    maps: list[Path]


def make_map(samples: Any, target: str | None = None, out: str | Path = "run", **keywords: Any) -> MapResult:
    """Attach embeddings, validate for the region, fit, and write the map with its report into the folder ``out``.

    ``samples`` is a path, a (Geo)DataFrame or a list of them, and the keywords are the command's options.
    """
    return labelled_map(samples, target, Path(out), keywords, {})


def labelled_map(samples: Any, target: str | None, out: Path, keywords: State, labels: State) -> MapResult:
    """``labels`` join the metrics, and so reach the report and the map's metadata."""
    options = Options(keywords, *INPUT_OPTIONS, MethodOptions, MapOptions)
    run, files, given = options[RunOptions], [out / name for name in FIT_FILES], input_paths(samples, keywords)
    refuse_existing(files, overwrite=run.overwrite, inputs=given)
    with running(run):
        inputs = open_inputs(samples, target, options, for_map=True)
        method = method_of(inputs, options)
        product = usual_product(inputs.preset.name, method.level, inputs.samples.depth, options[MapOptions])
        maps = output_paths(out / MAP_NAME, product)
        refuse_existing(maps, overwrite=run.overwrite, inputs=given + inputs.predictors.paths)
        plan = MapPlan.of(inputs.region, inputs.predictors, options)
        attached = inputs.attach(tiles=plan.tiles)
        built = build(inputs, attached, method, options).with_metrics(**labels)
        with staged(out) as stage:
            previews = plan.write(built.model, attached.predictors, product, out / MAP_NAME, stage)
            built = with_applicable_share(built, previews)
            write_fit(stage, built, inputs, previews)
    return MapResult(built.model, built.held_out_table(), built.samples.dropped_rows(), maps + files, maps)
