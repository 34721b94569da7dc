"""Kriging as a learner."""

from undermap.core.arrays import Floats, State
from undermap.features.sites import Sites
from undermap.learners.protocol import Learner, LearnerFit
lazy from undermap.learners.kriging.process import Process, fit_process


class KrigingLearner(Learner):
    uses_position = True

    def describe(self, fitted: Process, *, has_covariates: bool) -> str:
        covariates = ", a squared-exponential term on the covariates" if has_covariates else ""
        solver = "" if fitted.local is None else ", with a covariance of their own for patches of extreme values"
        if fitted.local is not None and len(fitted.expansion.sites) < len(fitted.local.xyz):
            solver = ", and solved with inducing points and a Vecchia approximation"
        return (
            "a Gaussian process whose covariance is the sum of a squared-exponential term on the embedding, three "
            f"exponential terms on distance{covariates} and noise, tuned by marginal likelihood under weak priors"
        ) + solver

    def require_extra(self) -> None:
        """It needs none."""

    def fit(self, sites: Sites, y: Floats, errors: Floats | None, seed: int, parameters: State) -> LearnerFit:
        """It tunes itself, and takes no ``parameters``."""
        fit = fit_process(sites, y, errors=errors, seed=seed)
        return LearnerFit(fit.process, fit.outliers, fit.predict)
