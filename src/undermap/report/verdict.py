"""What the scores mean, in words that need no statistics."""

import math
from typing import NamedTuple

from undermap.core.numbers import amount, distance
from undermap.model.model import Model
from undermap.validation.assessment import INTERPOLATION, Mapped
from undermap.validation.skill import LEAST_GAIN

_SIMULATED = "This landscape and its samples are simulated. Nothing here describes a real place."
_RIVALS = {"mean": "the average of the samples", "depth_only": "a straight line through depth"}
_MUCH_OUTSIDE, _MOSTLY_MAPPED = 0.25, 0.95
# Of normal errors, the RMSE is 1.5 times the median size.
_HEAVY_TAILS = 2.5


class Verdict(NamedTuple):
    tone: str  # good, caution or bad
    headline: str
    points: list[str]


def verdict(model: Model) -> Verdict:
    found, units, target = model.assessment, model.quantity.units, model.quantity.label
    scores, region, skill, mapped = found.scores, found.region, found.skill, found.mapped or Mapped()
    shares = [mapped.applicable_share, *(mapped.applicable_share_by_depth or {}).values()]
    rival, share = _RIVALS[skill.against], max((each for each in shares if each is not None), default=None)
    depths = tuple(map(float, mapped.applicable_share_by_depth or ()))
    errors = f"{amount(scores.rmse, units)}, against {amount(found.baselines[skill.against].rmse, units)} for {rival}"
    if (factor := _factor(model)) and skill.gain is not None and skill.gain < 1:
        errors = f"a factor of {factor:.2f}, against {factor ** (1 / (1 - skill.gain)):.2f} for {rival}"
    if skill.has_skill:
        error, where = _error(model, depths), "" if share == 1 else ", where it is applicable"
        headline = f"Expect this map of {target} to be off by {error}{where}."
        if share is not None and share < 0.5:
            headline = "Most of this region is unlike the samples or far from them, and the error there is unknown. "
            headline += f"Elsewhere, expect to be off by {error}."
        points = [f"The error (RMSE) on all the samples, each predicted by a model that had not seen it, is {errors}."]
    elif (skill.gain or 0) >= 2 * LEAST_GAIN:
        headline = f"No skill is proven: the model predicts {target} better than {rival}, but not reliably."
        points = [
            f"Its typical error (RMSE) on unseen samples is {errors}. The gain comes from too few places to rule out "
            "chance. Add samples, or keep --region close to them."
        ]
    else:
        headline = f"This model has no skill: it does not predict {target} reliably and usefully better than {rival}."
        remedy = "Check the extreme values below." if found.extremes else "Add samples, or keep --region close to them."
        points = [f"Its typical error (RMSE) on unseen samples is {errors}. Do not rely on the map's pattern. {remedy}"]
    points += [*_extremes(model), _embeddings(model)]
    if found.random.rmse < 0.9 * scores.rmse:
        points.append(
            f"Close to the samples the error is smaller, about {amount(found.random.rmse, units)}. That is "
            "what random cross-validation reports, and it does not hold for the whole region."
        )
    points += [_coverage(model), *(_outside_by_depth(mapped) or [_outside(share, "of the region")])]
    if region.beyond_validation:
        points.append(
            f"The region lies on average {distance(region.mean_distance_m)} from the nearest sample, and held-out "
            f"samples only {distance(region.held_out_distance_m)}. Beyond {distance(found.applicability.reach)}, "
            "nothing is applicable."
        )
    if found.n_dropped:
        points.append(f"{found.n_dropped:,} row(s) were left out; dropped.csv gives each one's reason.")
    gaps = _unmapped(mapped)
    doubtful = (
        region.beyond_validation or (share is not None and 1 - share > _MUCH_OUTSIDE) or gaps or _too_narrow(model)
    )
    tone = "bad" if not skill.has_skill else "caution" if doubtful else "good"
    return Verdict(tone, " ".join([*gaps, headline]), points + if_simulated(model))


def reminders(
    model: Model, applicable_share: float | None, mapped: Mapped | None = None, depths: tuple[float, ...] = ()
) -> list[str]:
    """What someone who applies a stored model should hear again. ``mapped`` is of a map that was just made."""
    found, mapped = model.assessment, mapped or Mapped()
    depths = depths or tuple(map(float, mapped.applicable_share_by_depth or ()))
    error = f"Judged by held-out samples (RMSE), expect to be off by {_error(model, depths)}."
    if found.recalibrated and found.errors:
        error = f"Validated again for this distant ground: expect to be off by {_error(model, depths)}"
        error += ", and by more where validation could not reach." if found.region.beyond_validation else "."
        if applicable_share:
            known = amount(found.errors.rmse_where_applicable, model.quantity.units)
            error += f" Where it is applicable, the RMSE is {known}."
    unproven = "No skill was proven for this model" + " on this ground" * found.recalibrated
    lines = [*_unmapped(mapped), *if_simulated(model), error if found.skill.has_skill else f"{unproven}. {error}"]
    lines += [_coverage(model)] * _too_narrow(model)
    return lines if applicable_share is None else [*lines, _outside(applicable_share, "of this ground")]


def if_simulated(model: Model | None) -> list[str]:
    return [_SIMULATED] if model and model.assessment.simulated else []


def _error(model: Model, depths: tuple[float, ...]) -> str:
    """One figure, unless one would mislead."""
    found, units, profile = model.assessment, model.quantity.units, model.assessment.errors
    rmse = amount(found.scores.rmse, units)
    if profile and profile.by_depth:
        ends = [float(f"{(top + bottom) / 2:.2g}") for top, bottom, _ in (profile.by_depth[0], profile.by_depth[-1])]
        by_depth = {depth: profile.at_depth(depth) for depth in depths or ends}
        return ", ".join(
            f"{'an unknown amount' if error is None else f'about {amount(error, units)}'} at {depth:g} m"
            for depth, error in by_depth.items()
        )
    if factor := _factor(model):
        return f"a factor of about {factor:.2f} (an RMSE of {rmse})"
    if profile and found.scores.rmse > _HEAVY_TAILS * profile.median:
        return (
            f"under {amount(profile.median, units)} in half of the places, but by far more in a few (an RMSE of {rmse})"
        )
    return f"about {rmse}"


def _factor(model: Model) -> float | None:
    """The error as a ratio, for a median in logarithms, which is judged by ratios."""
    in_logs = model.assessment.scores.rmse_log
    return 10**in_logs if model.method.statistic == "median" and model.in_logs and in_logs is not None else None


def _extremes(model: Model) -> list[str]:
    found, units = model.assessment, model.quantity.units
    if not (extremes := found.extremes):
        return []
    named = ", ".join(f"row {row} ({value:g})" for row, value in zip(extremes.rows, extremes.values, strict=True))
    return [
        f"{found.n_outliers:,} extreme value(s) count in the map and its totals, "
        f"and{' together' * (found.n_outliers > 1)} "
        f"{'raise' if extremes.mean_shift > 0 else 'lower'} the mean by {amount(abs(extremes.mean_shift), units)}: "
        f"{named}{' and more' * (found.n_outliers > len(extremes.rows))}. At the other samples the error is "
        f"{amount(found.rmse_without_outliers, units)}. If one is a typing error, correct it and run again."
    ]


def without_embeddings(model: Model) -> str:
    """The baseline, named for what it includes."""
    *others, last = ["position", *["depth"] * model.has_depth, *model.recipe.covariates]
    listed = "position and the covariates" if len(others) > 3 else f"{', '.join(others)} and {last}"
    return f"kriging on {listed}" if others else "plain interpolation"


def _embeddings(model: Model) -> str:
    found, rival = model.assessment, without_embeddings(model)
    figures = f"{rival}, which has an error of {amount(found.baselines[INTERPOLATION].rmse, model.quantity.units)}."
    return {
        "better": f"The embeddings beat {figures}",
        "worse": f"This model with embeddings does worse than {figures}",
    }.get(found.embeddings.against_interpolation, f"The embeddings do not clearly beat {figures}")


def _too_narrow(model: Model) -> bool:
    level = model.method.level
    chance = 2 * math.sqrt(level * (1 - level) / len(model.training.y))
    return model.assessment.scores.coverage < level - min(max(chance, (1 - level) / 2), 0.1)


def _coverage(model: Model) -> str:
    meant, held = f"Intervals meant to hold {model.method.level:.0%} of measurements", model.assessment.scores.coverage
    if _too_narrow(model):
        return f"{meant} held only {held:.0%} of the unseen ones, so they are too narrow in places."
    return f"{meant} held {held:.0%} of the unseen ones."


def _unmapped(mapped: Mapped) -> list[str]:
    if (share := mapped.mapped_share) is None or share >= _MOSTLY_MAPPED:
        return []
    return [f"{min(1 - share, 0.99):.0%} of the region lacks embeddings or covariates, and has no map."]


def _outside(applicable_share: float | None, where: str) -> str:
    if applicable_share is None:
        return "How much of the region is outside what the samples cover is not known yet; a map will show it."
    if applicable_share == 1:
        return f"None {where} is outside what the samples cover."
    share = "Under 1%" if applicable_share > 0.99 else f"{1 - applicable_share:.0%}"
    return f"{share} {where} is outside what the samples cover (applicable = 0). The error there is unknown."


def _outside_by_depth(mapped: Mapped) -> list[str]:
    shares = {depth: share for depth, share in (mapped.applicable_share_by_depth or {}).items() if share is not None}
    listed = ", ".join(f"{1 - share:.0%} at {depth} m" for depth, share in shares.items())
    return [f"Outside what the samples cover (applicable = 0), where the error is unknown: {listed}."] if shares else []
