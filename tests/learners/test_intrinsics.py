import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import undermap
from undermap.learners import intrinsics

PROGRAM = """
import sys
import numba.extending
import numpy as np

# As a release of Numba that has moved a name would look to us, while Numba itself still works.
with_name = numba.extending.type_callable
if sys.argv[1] == "plain":
    del numba.extending.type_callable
from undermap.learners import intrinsics
numba.extending.type_callable = with_name
assert intrinsics.HAS_INTRINSICS == (sys.argv[1] != "plain")

from undermap import Forest, Kriging
from undermap.learners.forest import growing, trees
from undermap.learners.kriging import expansion

rng = np.random.default_rng(0)
X = rng.normal(size=(3000, 11))
X[:, :3] = X[:, :3].round(1)
y = X[:, 0] + X[:, 4] ** 2 + rng.normal(size=len(X))
forest = Forest(5, max_features=10, min_samples_leaf=2).fit(X, y)
kriging = Kriging(n_embedding=6).fit(X[:200], y[:200])
np.savez(sys.argv[2], *forest.trees_, forest.predict(X), kriging.predict(X), *kriging.predict(X[:50], return_std=True))
print(sum(len(kernel.stats.cache_hits) for kernel in (growing._grow_trees, trees._add_trees, expansion._sweep)))
"""


def test_the_plain_paths_give_the_same_bits_and_share_no_compiled_code(tmp_path):
    def run(path):
        command = [sys.executable, "-W", "error", "-c", PROGRAM, path, tmp_path / "results.npz"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        from_cache = int(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
        with np.load(tmp_path / "results.npz") as results:
            return from_cache, [array.tobytes() for array in results.values()]

    from_cache, results = zip(*map(run, ["vectors", "plain", "plain"]), strict=True)
    assert from_cache == (0, 0, 3)
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("by_address", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lapack_works_in_place_and_refuses_a_singular_matrix(by_address, dtype, monkeypatch):
    monkeypatch.setattr(intrinsics, "HAS_INTRINSICS", by_address)
    whole = np.cov(np.random.default_rng(0).normal(size=(5, 50)))
    factor = np.tril(whole).astype(dtype)
    intrinsics.cholesky(factor)
    np.testing.assert_allclose(factor, np.linalg.cholesky(whole), atol=1e-5)
    np.testing.assert_allclose(intrinsics.invert_triangle(factor.copy()), np.linalg.inv(factor), atol=1e-5)
    np.testing.assert_allclose(intrinsics.invert_from_cholesky(factor), np.tril(np.linalg.inv(whole)), atol=1e-5)
    with pytest.raises(np.linalg.LinAlgError, match="row 2"):
        intrinsics.cholesky(np.tri(3, dtype=dtype))


def test_no_other_module_reaches_inside_numba():
    # Of its means of extension, only overload is written in plain Python.
    inside = re.compile(r"llvmlite|_nrt\b|numba\.(?!njit\b|extending import overload\n)\w|from numba import (?!njit\n)")
    root = Path(undermap.__file__).parent
    assert [path.name for path in root.rglob("*.py") if inside.search(path.read_text())] == ["intrinsics.py"]
