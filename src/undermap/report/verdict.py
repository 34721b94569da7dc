"""What the scores mean, in words that need no statistics."""

from typing import NamedTuple

from undermap.core.numbers import amount, distance
from undermap.model.model import Model
from undermap.validation.assessment import INTERPOLATION, Assessment, Mapped

_SIMULATED = "This landscape and its samples are simulated. Nothing here describes a real place."
_RIVALS = {"mean": "the average of the samples", "depth_only": "a straight line through depth"}
_MUCH_OUTSIDE = 0.25


class Verdict(NamedTuple):
    tone: str  # good, caution or bad
    headline: str
    points: list[str]


def verdict(model: Model) -> Verdict:
    found, units, target = model.assessment, model.quantity.units, model.quantity.label
    scores, region, skill = found.scores, found.region, found.skill
    error, rival, rival_rmse = amount(scores.rmse, units), _RIVALS[skill.against], found.baselines[skill.against].rmse
    (share, by_depth, _), points = found.mapped or Mapped(), []
    if skill.has_skill:
        bound = "at least" if region.beyond_validation else "about"
        headline = f"Expect this map of {target} to be off by {bound} {error}."
        if share is not None and share < 0.5:
            headline = "Most of this region is unlike the samples, and the error there is unknown. "
            headline += f"Elsewhere it is {bound} {error}."
        points.append(
            f"That is the typical error (RMSE) on samples that the model had not seen. Using {rival} instead would "
            f"give {amount(rival_rmse, units)}."
        )
    elif scores.rmse < 0.9 * rival_rmse and (scores.r2 or 0) > 0.1:
        headline = f"No skill is proven: the model predicts {target} better than {rival}, but not reliably."
        points.append(
            f"Its typical error (RMSE) on unseen samples is {error}, against {amount(rival_rmse, units)} for {rival}. "
            "The gain comes from too few places to rule out chance. Add samples, or keep --region close to them."
        )
    else:
        headline = f"This model has no skill: it does not predict {target} reliably better than {rival}."
        points.append(
            f"Its typical error (RMSE) on unseen samples is {error}, against {amount(rival_rmse, units)} for "
            f"{rival}; any gain could be chance. Do not rely on the map's pattern. Add samples, "
            "or keep --region close to them."
        )
    points.append(_embeddings(found, units))
    if found.random.rmse < 0.9 * scores.rmse:
        points.append(
            f"Close to the samples the error is smaller, about {amount(found.random.rmse, units)}. That is "
            "what random cross-validation reports, and it does not hold for the whole region."
        )
    points.append(
        f"Intervals meant to hold {model.method.level:.0%} of measurements held {scores.coverage:.0%} of the "
        "unseen ones."
    )
    points += _outside_by_depth(by_depth or {}) or [_outside(share, "of the region")]
    points += _cautions(found, units) + if_simulated(model)
    doubtful = region.beyond_validation or (share is not None and 1 - share > _MUCH_OUTSIDE)
    return Verdict("bad" if not skill.has_skill else "caution" if doubtful else "good", headline, points)


def reminders(model: Model, applicable_share: float | None) -> list[str]:
    """What someone who applies a stored model should hear again."""
    found = model.assessment
    error = f"The typical error (RMSE) on held-out samples is {amount(found.scores.rmse, model.quantity.units)}."
    lines = [*if_simulated(model), error if found.skill.has_skill else f"No skill was proven for this model. {error}"]
    return lines if applicable_share is None else [*lines, _outside(applicable_share, "of this ground")]


def if_simulated(model: Model | None) -> list[str]:
    return [_SIMULATED] if model and model.assessment.simulated else []


def _embeddings(found: Assessment, units: str | None) -> str:
    plain = found.baselines[INTERPOLATION].rmse
    figures = f"kriging without them has an error of {amount(plain, units)}"
    outcome = found.embeddings.against_interpolation
    if outcome == "better" and found.scores.rmse < plain:
        return f"The embeddings beat plain interpolation: {figures}."
    if outcome == "worse" and found.scores.rmse > plain:
        return f"Plain interpolation does better than this model with embeddings: {figures}."
    return f"The embeddings do not clearly beat plain interpolation: {figures}."


def _outside(applicable_share: float | None, where: str) -> str:
    if applicable_share is None:
        return "How much of the region is outside what the samples cover is not known yet; a map will show it."
    if applicable_share == 1:
        return f"None {where} is outside what the samples cover."
    share = "Under 1%" if applicable_share > 0.99 else f"{1 - applicable_share:.0%}"
    return f"{share} {where} is outside what the samples cover (applicable = 0). The error there is unknown."


def _outside_by_depth(by_depth: dict[str, float | None]) -> list[str]:
    shares = {depth: share for depth, share in by_depth.items() if share is not None}
    listed = ", ".join(f"{1 - share:.0%} at {depth} m" for depth, share in shares.items())
    return [f"Outside what the samples cover (applicable = 0), where the error is unknown: {listed}."] if shares else []


def _cautions(found: Assessment, units: str | None) -> list[str]:
    region, cautions = found.region, []
    if region.beyond_validation:
        cautions.append(
            f"The region lies on average {distance(region.mean_distance_m)} from the nearest sample, but validation "
            f"tested only {distance(region.held_out_distance_m)}. The real error is probably larger than stated."
        )
    if found.n_outliers:
        cautions.append(
            f"{found.n_outliers:,} suspect value(s) were not allowed to steer the map, but count in the error, "
            f"which is {amount(found.rmse_without_outliers, units)} without them. "
            "The report lists them: check them for typing errors."
        )
    if found.n_dropped:
        cautions.append(f"{found.n_dropped:,} row(s) were left out; dropped.csv gives each one's reason.")
    return cautions
