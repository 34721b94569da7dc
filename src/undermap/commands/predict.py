"""``undermap predict``."""

from dataclasses import replace
from pathlib import Path

import numpy as np
lazy import pandas as pd

from undermap.commands.command import command
from undermap.core.errors import InputError
from undermap.core.outputs import claim_outputs
from undermap.mapping.plan import map_region
from undermap.mapping.products import parse_depths
from undermap.model.domain import for_points, layers_at
from undermap.model.model import Model
from undermap.model.storage import load_model
from undermap.options import PredictOptions, parse_bounds
from undermap.properties import PROPERTIES, property_for, property_named, property_with_format
from undermap.report.results import AuditResult, PredictResult
lazy from undermap.studies.audit import audit, check_interval, in_model_units, refuse_other_units
lazy from undermap.tables.horizons import interval_label
lazy from undermap.tables.writing import table_file, with_columns, write_table


@command(PredictOptions)
def predict(options: PredictOptions) -> PredictResult:
    """Map a region with a stored model, or predict at ``points``.

    Choose it to use a model again: on other ground, at other depths, or in a ``format`` for hazard programs. With
    ``target`` it scores the model on measurements that it has not seen. Far from the samples, it calibrates anew.

    Returns
    -------
    PredictResult
        With ``files``, ``applicable_share`` and, for points, ``table``.
    """
    if options.target is not None and (options.points is None or options.format is not None):
        raise InputError("--target scores the model on measurements. Give them as --points, without --format.")
    model = load_model(options.model)
    if options.bounds is not None:
        model = model.within(*parse_bounds(options.bounds))
    if options.format is not None:
        owner, format = property_with_format(options.format)
        return owner.export(format, model, options, property_for(options))
    if options.points is None:
        product = property_named(model.quantity.property).product(options.level, model.training.sites.depth, options)
        return PredictResult(*map_region(model, product, options))
    files = claim_outputs(table_file(options.out), options, model.inputs)
    result = _at_points(model, options, files) if options.target is None else _scored(model, options, files)
    for path in files:
        write_table(result.table, path)
    return result


def _at_points(model: Model, options: PredictOptions, files: list[Path]) -> PredictResult:
    depths = parse_depths(options.depths, has_depth=model.has_depth)
    model, overlay = for_points(model, options.points, options, property_for(options), read_depth=not depths)
    samples = overlay.samples
    if depths:
        # A profile: each input row once for each depth.
        columns = [np.full(len(samples), depth) for depth in depths]
        tables = [with_columns(samples, {"depth_m": d, **layers_at(model, overlay, options.level, d)}) for d in columns]
        table = pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
    else:
        table = with_columns(samples, layers_at(model, overlay, options.level, samples.depth))
    return PredictResult(files, model, float(table["applicable"].mean()), table, depths=depths)


def _scored(model: Model, options: PredictOptions, files: list[Path]) -> AuditResult:
    if options.depths is not None:
        raise InputError("Each measurement is scored at its own depth. Give --depth COL in place of --depths.")
    quantity, own, level = model.quantity, property_named(model.quantity.property), options.level or model.method.level
    check_interval(quantity.interval, interval_label(options.interval))
    assumed = own.assumed_units(model, options)
    options = replace(options, property=options.property or own.name, units=options.units or assumed)
    model, overlay = for_points(model, options.points, options, property_for(options), target=options.target)
    samples, layers = overlay.samples, layers_at(model, overlay, level, overlay.samples.depth)
    if samples.units is None or assumed:
        refuse_other_units(samples, quantity, layers["prediction"])
    kinds = [units for each in PROPERTIES.values() if (units := each.units())]
    observed = in_model_units(samples, quantity, kinds, own.units_remedy)
    scores, fresh = audit(model, samples, observed, layers, level)
    table = with_columns(samples, layers | {"observed": observed, "independent": fresh.astype(int)})
    return AuditResult(files, model, float(layers["applicable"].mean()), table, scores=scores)
