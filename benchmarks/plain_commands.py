"""The timed side of bench_commands: each command's job as a short script on the usual libraries, or by undermap.

``python plain_commands.py SIDE JOB.json`` prints the seconds that the job took after its imports. The scripts write
tables and rasters but no report, and get the columns, years and scales handed to them.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np

DIMENSIONS = [f"A{dimension:02d}" for dimension in range(64)]
BOOSTED = {
    "n_estimators": 300,
    "learning_rate": 0.05,
    "subsample": 0.8,
    "colsample_bytree": 0.6,
    "reg_lambda": 5,
    "max_bin": 64,
}
IMPORTS = {
    "sample": ["pandas", "rasterio", "pyproj"],
    "fit": ["pandas", "joblib", "quantile_forest", "sklearn.cluster", "sklearn.neighbors"],
    "predict": ["pandas", "joblib", "quantile_forest", "sklearn.neighbors", "rasterio"],
    "compare": ["pandas", "sklearn.cluster", "sklearn.ensemble", "sklearn.linear_model", "xgboost"],
    "suggest": ["pandas", "rasterio", "sklearn.cluster"],
}
IMPORTS["make_map"] = IMPORTS["fit"] + IMPORTS["predict"]
IMPORTS["summarize"] = [*IMPORTS["predict"], "geopandas", "rasterio.features"]


def decoded(codes):
    values = codes.reshape(64, -1).T.astype(np.float32, order="C")
    return values * np.abs(values) / 127.5**2


def read(path):
    import pandas as pd

    return pd.read_csv(path, engine="pyarrow")


def ten_blocks(table):
    from sklearn.cluster import KMeans

    return KMeans(50, n_init=1, random_state=0).fit_predict(table[["lon", "lat"]]) % 10


def sample(samples, embeddings, out):
    import pyproj
    import rasterio

    table = read(samples)
    with rasterio.open(embeddings) as file:
        x, y = pyproj.Transformer.from_crs(4326, file.crs, always_xy=True).transform(table["lon"], table["lat"])
        rows, columns = rasterio.transform.rowcol(file.transform, x, y)
        table[DIMENSIONS] = decoded(file.read()[:, rows, columns])
    table.to_csv(out, index=False)


def fit(samples, target, out, **_):
    import joblib
    from quantile_forest import RandomForestQuantileRegressor
    from sklearn.neighbors import NearestNeighbors

    table = read(samples)
    X, y, folds = table[DIMENSIONS].to_numpy(np.float32), table[target].to_numpy(), ten_blocks(table)
    forest = RandomForestQuantileRegressor(100, max_features=8, min_samples_split=6, n_jobs=2)
    held_out = np.empty((len(y), 3))
    for fold in range(10):
        held_out[folds == fold] = forest.fit(X[folds != fold], y[folds != fold]).predict(
            X[folds == fold], [0.5, 0.05, 0.95]
        )
    Path(out).mkdir(exist_ok=True)
    np.savetxt(Path(out) / "cv.csv", held_out, delimiter=",")
    scale = X.std(axis=0)
    joblib.dump((forest.fit(X, y), NearestNeighbors(n_neighbors=1).fit(X / scale), scale), Path(out) / "forest")


def layers(model, values):
    import joblib
    from threadpoolctl import threadpool_limits

    forest, search, scale = joblib.load(Path(model) / "forest")
    forest.n_jobs = 1

    def of(part):
        distances = search.kneighbors(part / scale)[0]
        return np.hstack([forest.predict(part, [0.5, 0.05, 0.95]), distances, distances < 5])

    with threadpool_limits(1), ThreadPoolExecutor(2) as pool:
        return np.vstack(list(pool.map(of, np.array_split(values, 2 + len(values) // 50_000)))).astype(np.float32)


def predict(model, out, embeddings=None, points=None):
    import rasterio

    if points:
        table = read(points)
        table[["prediction", "lower", "upper", "dissimilarity", "applicable"]] = layers(
            model, table[DIMENSIONS].to_numpy(np.float32)
        )
        return table.to_csv(out, index=False)
    with (
        rasterio.open(embeddings) as file,
        rasterio.open(out, "w", **file.profile | {"count": 5, "dtype": "float32"}) as mapped,
    ):
        return mapped.write(layers(model, decoded(file.read())).T.reshape(5, *file.shape))


def make_map(samples, target, out, embeddings):
    fit(samples, target, out)
    predict(out, Path(out) / "map.tif", embeddings)


def compare(samples, target, out, **_):
    import pandas as pd
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_score
    from xgboost import XGBRegressor

    table = read(samples)
    learners = [
        Ridge(),
        RandomForestRegressor(500, max_features=8, min_samples_split=6, n_jobs=2),
        XGBRegressor(**BOOSTED),
    ]
    folds = PredefinedSplit(ten_blocks(table))
    found = [
        cross_val_score(learner, table[DIMENSIONS].to_numpy(np.float32), table[target], cv=folds)
        for learner in learners
    ]
    pd.DataFrame(found).to_csv(f"{out}.csv")


def suggest(model, n, embeddings, out):
    import rasterio
    from sklearn.cluster import MiniBatchKMeans

    with rasterio.open(embeddings) as file:
        values = decoded(file.read())
        cells = (
            MiniBatchKMeans(n, n_init=1, random_state=0, compute_labels=False)
            .fit(values)
            .transform(values)
            .argmin(axis=0)
        )
        np.savetxt(out, np.transpose(file.xy(*np.divmod(cells, file.width))), delimiter=",")


def summarize(model, zones, embeddings, out):
    import geopandas
    import pandas as pd
    import rasterio
    import rasterio.features

    with rasterio.open(embeddings) as file:
        shapes = geopandas.read_file(zones).to_crs(file.crs).geometry
        labels = rasterio.features.rasterize(
            zip(shapes, shapes.index + 1, strict=True), file.shape, transform=file.transform
        ).ravel()
        pd.DataFrame(layers(model, decoded(file.read())[labels > 0])).groupby(labels[labels > 0]).mean().to_csv(out)


if __name__ == "__main__":
    side, job = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    name, arguments = job.pop("function"), job
    if side == "undermap":
        function = getattr(import_module("undermap"), name)
        arguments |= {"quiet": True, "overwrite": True}
    else:
        for module in IMPORTS[name]:
            import_module(module)
        function = globals()[name]
    start = time.perf_counter()
    function(**arguments)
    print(time.perf_counter() - start)
