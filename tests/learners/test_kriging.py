from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.model_selection import cross_val_score

from tests.worlds import sites_of, survey
from undermap import BlockFolds, Kriging
from undermap.core.embedding import EMBEDDING
from undermap.features.sites import Sites
from undermap.geo.globe import to_xyz
from undermap.learners.kriging import tuning
from undermap.learners.kriging.approximate import LocalField, earlier_neighbours
from undermap.learners.kriging.expansion import exponential_sums
from undermap.learners.kriging.process import fit_process


def by_scikit_learn(covariance, first, second):
    ground = sum(
        variance * Matern(reach, nu=0.5)(first.xyz, second.xyz)
        for variance, reach in zip(covariance.ground_variances, covariance.ground_ranges, strict=True)
    )
    embedding = RBF(covariance.embedding_length)(first.embeddings.astype(float), second.embeddings.astype(float))
    covariates = RBF(covariance.covariate_lengths)(first.covariates.astype(float), second.covariates.astype(float))
    return 1 + ground + covariance.embedding_variance * embedding + covariance.covariate_variance * covariates


def with_covariates(n):
    table = survey(n)
    sites, covariates = sites_of(table), np.random.default_rng(1).normal(size=(n, 2)).astype(np.float32)
    return replace(sites, features=np.hstack([sites.features, covariates])), table["y"].to_numpy() + covariates[:, 0]


def test_mean_and_variance_are_the_textbook_ones_with_a_lone_extreme_spread_evenly():
    sites, y = with_covariates(260)
    train, test, y = sites.take(slice(200)), sites.take(slice(200, None)), y[:200]
    errors = np.linspace(0, 0.5, 200)
    y[7] *= 100
    fit = fit_process(train, y, errors=errors)
    assert np.flatnonzero(fit.outliers).tolist() == [7]
    process, covariance, kept = fit.process, fit.process.expansion.covariance, ~fit.outliers
    matrix = by_scikit_learn(covariance, train, train) + np.diag(covariance.noise + (errors / process.scale) ** 2)
    cross = by_scikit_learn(covariance, test, train)
    weights = np.linalg.solve(matrix[np.ix_(kept, kept)], y[kept] - y[kept].mean())
    excess = y[7] - y[kept].mean() - matrix[7, kept] @ weights
    expected = y[kept].mean() + cross[:, kept] @ weights + excess / len(y)
    left = np.diag(by_scikit_learn(covariance, test, test) - cross @ np.linalg.solve(matrix, cross.T))
    mean, variance = fit.predict(test)
    np.testing.assert_allclose(mean, expected, atol=2e-3)
    np.testing.assert_allclose(variance, process.scale**2 * (left + covariance.noise), rtol=2e-3)
    fast = process.evaluate(test)
    np.testing.assert_allclose(fast.mean, expected, atol=2e-3)
    np.testing.assert_allclose(fast.feature_distance, cdist(test.features, train.features).min(axis=1), atol=1e-3)
    assert covariance.covariate_lengths[1] > 2 * covariance.covariate_lengths[0], "the idle covariate should fade"


def test_the_gradient_is_that_of_scipys_likelihood():
    sites, y = with_covariates(60)
    y = (y - y.mean()) / y.std()
    terms = tuning._terms(sites)
    point = np.array([value for term in terms for value in term.prior_means] + [-1.0])

    def likelihood(parameters):
        covariance = tuning._covariance(sites, parameters)
        return multivariate_normal(
            cov=by_scikit_learn(covariance, sites, sites) + covariance.noise * np.eye(60)
        ).logpdf(y)

    posterior = tuning._Posterior(terms, y, np.zeros(60), point, np.ones(len(point)))
    assert posterior.evaluate(point) == pytest.approx(likelihood(point) + 30 * np.log(2 * np.pi), abs=1e-3)
    np.testing.assert_allclose(posterior.slopes(point)[0], approx_fprime(point, likelihood, 1e-6), atol=2e-3)


@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_the_map_path_is_within_a_hundredth_of_the_error(noise):
    table = survey(700, noise=noise, span=0.2)
    sites, y = sites_of(table), table["y"].to_numpy()
    fit = fit_process(sites.take(slice(600)), y[:600])
    rmse = np.sqrt(np.mean((fit.predict(sites.take(slice(600, None)))[0] - y[600:]) ** 2))
    lon, lat = np.meshgrid(np.linspace(9.95, 10.05, 150), np.linspace(47.95, 48.05, 150))
    cells = Sites(sites.features[np.arange(lon.size) % 700], 64, to_xyz(lon.ravel(), lat.ravel()))
    process = fit.process
    exact = process.centre + process.scale * process.expansion.exactly(cells)
    assert np.abs(process.evaluate(cells).mean - exact).max() < 0.01 * rmse


@given(st.integers(0, 1000), st.integers(1, 1500), st.sampled_from([0.0, 1e-4, 0.1, 30.0]))
def test_distant_samples_are_summed_closely_and_the_nearest_exactly(seed, count, span):
    rng = np.random.default_rng(seed)
    places, samples = to_xyz(*rng.uniform(0, span, (2, count))), to_xyz(*rng.uniform(-0.3, 0.3, (2, 80)))
    weights, variances, ranges = rng.normal(size=80), np.array([0.2, 0.3, 0.5]), np.array([300.0, 5e3, 1e5])
    distances = cdist(places, samples)
    sums, nearest = exponential_sums(places, samples, weights, variances, ranges)
    np.testing.assert_allclose(sums, np.exp(-distances[..., None] / ranges) @ variances @ weights, atol=3e-3)
    np.testing.assert_allclose(nearest, distances.min(axis=1), atol=1e-6)


def test_vecchia_with_every_earlier_row_is_exact():
    rng = np.random.default_rng(0)
    xyz, noise = to_xyz(*rng.uniform(0, 0.1, (2, 20))), rng.uniform(0.05, 0.3, 20)
    variances, ranges = np.array([0.2, 0.3, 0.5]), np.array([300.0, 3e3, 2e4])
    field = LocalField(xyz, rng.normal(size=20), noise, variances, ranges)
    matrix = np.exp(-cdist(xyz, xyz)[..., None] / ranges) @ variances + np.diag(noise)
    whitener = field.whitener(earlier_neighbours(xyz, rng.permutation(20))).toarray()
    np.testing.assert_allclose(whitener.T @ whitener, np.linalg.inv(matrix), atol=1e-3)
    expected = (matrix - np.diag(noise)) @ np.linalg.solve(matrix, field.values)
    np.testing.assert_allclose(field.predict(xyz)[0], expected, atol=1e-4)


def test_the_approximation_matches_exact_kriging_and_survives_a_typing_error():
    table = survey(2200)
    sites, y = sites_of(table), table["y"].to_numpy().copy()
    y[11] *= 100
    fits = [fit_process(sites.take(slice(1400)), y[:1400], exact_rows=limit) for limit in (6000, 100)]
    exact, approximate = (np.std(fit.predict(sites.take(slice(1400, None)))[0] - y[1400:]) for fit in fits)
    assert fits[1].process.local is not None
    assert np.flatnonzero(fits[1].outliers).tolist() == [11]
    assert approximate < 1.02 * exact


def test_it_works_with_scikit_learns_tools():
    table = survey(150)
    columns = table[[*EMBEDDING.bands, "lon", "lat"]]
    assert cross_val_score(Kriging(), columns, table["y"], cv=BlockFolds(n_splits=3)).min() > 0.7
