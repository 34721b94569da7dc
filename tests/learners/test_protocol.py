import sys

import numpy as np
import pytest

from tests.worlds import sites_of, survey
from undermap import InputError
from undermap.learners import LEARNERS, regressor_class


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_fits_evaluates_and_describes_itself(name):
    table, learner = survey(120), LEARNERS[name]
    sites, y = sites_of(table), ((table["y"] - table["y"].mean()) / table["y"].std()).to_numpy()
    learner.require_extra()
    fit = learner.fit(sites.take(slice(100)), y[:100], np.full(100, 0.1), 0, {})
    places = sites.take(slice(100, None))
    mean, variance = fit.predict(places)
    assert fit.outliers.shape == (100,)
    assert np.corrcoef(mean, y[100:])[0, 1] > 0.5
    assert variance is None or (variance > 0).all()
    np.testing.assert_allclose(fit.fitted.evaluate(places).mean, mean, atol=1e-2)
    assert learner.describe(fit.fitted, has_covariates=False)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("boosted", "xgboost", "xgboost"), ("network", "jax", "network"), ("network", "optax", "network")],
)
def test_a_missing_extra_is_named(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"the '{extra}' extra"):
        LEARNERS[name].require_extra()
    with pytest.raises(InputError, match=f"the '{extra}' extra"):
        regressor_class(name)().fit(np.eye(5), np.arange(5.0))
