"""A randomised search over hyperparameters, in which candidates that are parts of one ensemble share its fit."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, ParameterSampler

from undermap.core.arrays import Floats, Ints, State
from undermap.core.running import in_parallel
from undermap.learners import regressor_class

# A fit at the largest of these holds, exactly, the fit at any smaller value.
_NESTED = {"forest": ("n_estimators", "max_depth"), "boosted": ("n_estimators",)}


@dataclass(frozen=True)
class Search:
    spaces: dict[str, dict[str, list[Any]]]  # learner -> parameter -> values
    n_candidates: int
    n_folds: int
    n_seeds: int

    def candidates(self, learner: str, seed: int) -> list[State]:
        space = self.spaces[learner]
        count = min(self.n_candidates, int(np.prod([len(values) for values in space.values()])))
        return list(ParameterSampler(space, count, random_state=seed))

    def errors(self, learner: str, X: Floats, y: Floats, seed: int, label: str | None = None) -> Floats:
        """Each candidate's RMSE, averaged over the folds and the seeds."""
        candidates, nested = self.candidates(learner, seed), _NESTED.get(learner, ())
        families = defaultdict(list)
        for number, candidate in enumerate(candidates):
            families[tuple(item for item in sorted(candidate.items()) if item[0] not in nested)].append(number)

        def try_family(task: tuple[list[int], tuple[Ints, Ints], int]) -> Floats:
            members, (fitted, tested), run_seed = task
            limits = [{name: candidates[number][name] for name in nested} for number in members]
            largest = {name: max((own[name] for own in limits), key=lambda n: n or np.inf) for name in nested}
            whole: Any = regressor_class(learner)(random_state=run_seed, **candidates[members[0]] | largest)
            whole.fit(X[fitted], y[fitted])
            found = np.zeros(len(candidates))
            for number, own in zip(members, limits, strict=True):
                predicted = (whole.pruned(**own) if own else whole).predict(X[tested])
                found[number] = np.sqrt(np.mean((predicted - y[tested]) ** 2))
            return found

        splits = list(KFold(self.n_folds, shuffle=True, random_state=seed).split(X))
        seeds = range(seed, seed + (self.n_seeds if nested else 1))
        tasks = list(product(families.values(), splits, seeds))
        return np.sum(list(in_parallel(try_family, tasks, label)), axis=0) / (len(splits) * len(seeds))
