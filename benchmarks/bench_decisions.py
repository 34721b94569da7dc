"""Where to sample next, local samples in a new region, and zone means

The population is 3,000 US points with real embeddings, whose five soil properties are a model's output, not
measurements. Each of 20 draws takes 14 clusters of 30 as the samples so far. Half of the other points are candidates;
the true error is the RMSE on the other half, which no design can choose. Figures are geometric means of the error after
over the error before. The peers see the standardised embeddings and the position, and run both with the existing
samples held fixed and without them; the better is shown. For a new region, one of five k-means regions is held out
and 20 of its points become local samples. Zone coverage is on simulated fields, half of them skewed.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

import undermap
from benchmarks.designs import coverage, latin_hypercube
from benchmarks.harness import Row, run_undermap
from benchmarks.tasks import clustered_draw, read_table, training_of
from tests.studies.fields import covered, simulate
from undermap.core.running import in_parallel, running
from undermap.learners.estimator import Method, fit_estimator
from undermap.studies.suggest import next_samples

QUICK = bool(os.environ.get("QUICK"))
DRAWS = 2 if QUICK else 20
TARGETS = ("soc", "ph_x10", "sand_pct", "clay_pct", "bd")


def true_error(population, rows, test):
    fit, places = fit_estimator(population.take(rows), Method()), population.sites.take(test)
    mean, variance = fit.predict(places)
    return np.sqrt(np.mean((fit.estimator.target.mean(mean, np.sqrt(variance), places) - population.y[test]) ** 2))


def design_draw(table, populations, seed):
    rng, drawn = np.random.default_rng(seed), clustered_draw(table, seed)
    samples, (candidates, test) = np.flatnonzero(drawn), np.array_split(rng.permutation(np.flatnonzero(~drawn)), 2)
    sites = populations[TARGETS[0]].sites
    position = table[["lon", "lat"]].to_numpy()
    features = np.column_stack([sites.features, (position - position.mean(axis=0)) / position.std(axis=0)])
    designs = {f"{count} random": rng.choice(candidates, count, replace=False) for count in (30, 60)}
    for name, design in (("Latin hypercube", latin_hypercube), ("k-means coverage", coverage)):
        designs[f"30 by {name}, existing samples fixed"] = design(features, samples, candidates, 30, rng)
        designs[f"30 by {name}"] = design(features, samples[:0], candidates, 30, rng)
    rows = []
    for target, population in populations.items():
        training, before = population.take(samples), true_error(population, samples, test)
        estimator = fit_estimator(training, Method()).estimator
        choice = next_samples(training, estimator, sites.take(candidates), sites, 30, 0.0, seed)
        added = designs | {"suggested": candidates[choice.rows]}
        errors = {name: true_error(population, np.append(samples, new), test) for name, new in added.items()}
        rows.append({"target": target, "expected": 1 - choice.gains[-1]} | {k: v / before for k, v in errors.items()})
    return rows


def designs(table, populations):
    draws = in_parallel(lambda seed: design_draw(table, populations, seed), range(DRAWS))
    logs = np.log(pd.DataFrame([row for rows in draws for row in rows]).set_index("target"))
    means = np.exp(logs.mean())
    for kind in ("30 random", "60 random", "Latin hypercube", "k-means"):
        peer = means.filter(like=kind).idxmin()
        wins = f"lower in {(logs['suggested'] < logs[peer]).sum()} of {len(logs)} runs"
        yield Row(
            "True error after 30 suggested samples", f"{means['suggested']:.3f}", f"{peer}: {means[peer]:.3f}", wins
        )
    for target, own in np.exp(logs.groupby("target", sort=False).mean()).iterrows():
        peer = own.drop(["suggested", "expected"]).idxmin()
        yield Row(
            f"The same for {target}, against its best peer", f"{own['suggested']:.3f}", f"{peer}: {own[peer]:.3f}"
        )
    yield Row("The error that suggest expected", f"{means['expected']:.3f}", f"found: {means['suggested']:.3f}")


def new_region(label, table, populations, clustered):
    regions = KMeans(5, n_init=5, random_state=0).fit_predict(next(iter(populations.values())).sites.xyz)
    large = np.flatnonzero(np.bincount(regions) >= 40)

    def draw(seed):
        inside = regions == large[seed % len(large)]
        local, test = np.split(np.random.default_rng(seed).permutation(np.flatnonzero(inside)), [20])
        foreign = np.flatnonzero(~inside)
        foreign = foreign[clustered_draw(table[~inside], seed)] if clustered else foreign
        sets = np.append(foreign, local), local, foreign
        return [[true_error(population, rows, test) for rows in sets] for population in populations.values()]

    combined, *others = np.concatenate(list(in_parallel(draw, range(DRAWS)))).T
    for name, errors in zip(("local only", "foreign only"), others, strict=True):
        ratio, wins = np.exp(np.mean(np.log(combined / errors))), f"{(combined < errors).sum()} of {len(errors)}"
        yield Row(
            f"{label}: RMSE with foreign and 20 local samples", f"{ratio:.3f}", f"{name}: 1", f"lower in {wins} runs"
        )


def zone_coverage(folder):
    def field_run(seed):
        field = simulate(folder, seed, skewed=seed % 2 == 1)
        samples = field.samples(150, seed, clustered=seed % 4 > 1)
        model = undermap.fit(samples, "value", embeddings=field.embeddings, quiet=True, threads=1)
        results = [undermap.summarize(model, field.squares(side), quiet=True, threads=1) for side in (12, 32)]
        whole = results[-1].total.assign(truth=np.nanmean(field.truth))
        return [covered(table).mean() for table in (*(result.table for result in results), whole)]

    shares = np.mean(list(in_parallel(field_run, range(2 * DRAWS))), axis=0)
    for name, share in zip(("1.4 ha zones", "10 ha zones", "the total"), shares, strict=True):
        yield Row(
            f"Coverage of 90% intervals for {name}, {2 * DRAWS} simulated fields", f"{share:.1%}", "wanted: 85-95%"
        )


def speed(folder):
    side = 300 if QUICK else 1000
    field = simulate(folder, 1000, side=side)
    undermap.fit(field.samples(1000), "value", folder / "run", embeddings=field.embeddings, quiet=True)
    cost = run_undermap("suggest", folder / "run", "-n", 50, "--out", folder / "next.csv")
    measure = f"50 suggestions from {side**2:,} simulated pixels and 1,000 samples, whole command"
    yield Row(measure, f"{cost.seconds:.1f} s, {cost.peak_gb:.1f} GB", "wanted: 20 s")


def run():
    table, australia = read_table("conus_points_modelled_soil.csv"), read_table("australia_soc.csv")
    table = table.dropna(subset=list(TARGETS)).reset_index(drop=True)
    populations = {target: training_of(table, target) for target in TARGETS}
    with running(), tempfile.TemporaryDirectory() as folder:
        yield from designs(table, populations)
        yield from new_region("US, modelled", table, populations, clustered=True)
        yield from new_region("Australia, measured", australia, {"soc": training_of(australia, "soc_percent")}, False)
        yield from zone_coverage(Path(folder))
        yield from speed(Path(folder))
