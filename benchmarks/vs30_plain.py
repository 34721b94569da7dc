"""The Vs30 paper's model selection as a plain scikit-learn and XGBoost script.

    python vs30_plain.py TABLE.csv OUT.json [N_SEEDS] [N_FEATURE_SETS]

TABLE has lon, vs30, log_slope and A00 to A63. Fits run one to a core, which is quicker than threads within a fit.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold, ParameterSampler, train_test_split
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

AE = [f"A{number:02d}" for number in range(64)]
SETS = {"AE+slope": [*AE, "log_slope"], "AE": AE, "AE+slope+tectonic status": [*AE, "log_slope", "west"]}
MODELS = {
    "forest": (
        RandomForestRegressor(max_features=0.3, random_state=0),
        {"n_estimators": [200, 400], "max_depth": [None, 25, 50], "min_samples_leaf": [1, 5]},
    ),
    "boosted": (
        XGBRegressor(n_jobs=1, random_state=0),
        {
            "n_estimators": [200, 400],
            "learning_rate": [0.05, 0.1],
            "max_depth": [4, 6, 8],
            "subsample": [0.7, 0.9],
            "colsample_bytree": [0.6, 0.8],
            "reg_lambda": [1, 5],
        },
    ),
}


def tuned(model, space, X, y, n_seeds):
    candidates = list(ParameterSampler(space, 10, random_state=0))
    grids = [{name: [value] for name, value in own.items()} | {"random_state": range(n_seeds)} for own in candidates]
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(model, grids, cv=folds, scoring="neg_root_mean_squared_error", n_jobs=-1, refit=False)
    scores = search.fit(X, y).cv_results_["mean_test_score"].reshape(len(candidates), n_seeds).mean(axis=1)
    return clone(model).set_params(**candidates[scores.argmax()], n_jobs=-1)


def main(table_path, out, n_seeds=5, n_sets=3):
    table = pd.read_csv(table_path).assign(west=lambda rows: rows["lon"] < -105)
    train, test = train_test_split(table, test_size=0.2, random_state=0)
    y, rows, searching = np.log10(train["vs30"]), [], 0.0
    for label, columns in [*list(SETS.items())[: int(n_sets)], ("slope+tectonic status", ["log_slope", "west"])]:
        scaler = StandardScaler().fit(train[columns])
        X, models = scaler.transform(train[columns]), {"linear": LinearRegression()}
        start = time.perf_counter()
        if label in SETS:
            models |= {name: tuned(*MODELS[name], X, y, int(n_seeds)) for name in MODELS}
        searching += time.perf_counter() - start
        for name, model in models.items():
            predicted = model.fit(X, y).predict(scaler.transform(test[columns]))
            error = root_mean_squared_error(np.log10(test["vs30"]), predicted)
            rows.append({"features": label, "learner": name, "rmse_log": error})
    Path(out).write_text(json.dumps({"rows": rows, "search_seconds": searching}))


if __name__ == "__main__":
    main(*sys.argv[1:])
