import numpy as np
import pytest
from numpy.testing import assert_allclose

from undermap.core.embedding import EMBEDDING
from undermap.sources import squares


@pytest.mark.parametrize("coded", [True, False])
def test_interpreted_and_compiled_sums_are_the_same_and_weigh_by_area(coded, monkeypatch):
    generator = np.random.default_rng(0)
    codes = generator.integers(-127, 128, (5, 8, 9)).astype(np.int8)
    codes[:, generator.random((8, 9)) < 0.2] = -128
    centres, halves = generator.uniform(-2, 11, (2, 200)), generator.uniform(0.1, 3, (2, 200))
    results = []
    for allowance in (np.inf, 0):
        monkeypatch.setattr(squares, "_pixels_to_interpret", allowance)
        sums, areas = np.zeros((200, 5)), np.zeros(200)
        squares.add_squares(codes if coded else EMBEDDING.decode(codes), (*centres, *halves), sums, areas)
        results.append(sums.tobytes() + areas.tobytes())
    assert results[0] == results[1]

    tall, wide = (
        np.diff(np.arange(cells + 1.0).clip((centre - half)[:, None], (centre + half)[:, None]))
        for cells, centre, half in zip((8, 9), centres, halves, strict=True)
    )
    assert_allclose(sums, np.einsum("sr,sc,brc->sb", tall, wide, np.nan_to_num(EMBEDDING.decode(codes))), atol=1e-12)
    assert_allclose(areas, np.einsum("sr,sc,rc->s", tall, wide, codes[0] != -128), atol=1e-12)
