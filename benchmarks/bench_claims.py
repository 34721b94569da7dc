"""Each claim against a known truth

Simulated ground and surveys from tests/simulation.py, through fit, predict and summarize with default settings. A
figure in bold is outside what is promised. The draws are not those that the tests, or the method's design, used.
"""

import math
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import product

from tests.simulation import SAMPLINGS, SIZES, TARGETS, cell

DRAWS = dict.fromkeys(SIZES, 2) if os.environ.get("QUICK") else {30: 40, 150: 40, 1000: 10}
FIRST_DRAW = 1000
# Each figure's heading and format, and whether it keeps the promise in a cell of this sampling and size.
CLAIMS = {
    "error_ratio": ("Stated / true RMSE", ".2f", lambda value, *_: 0.8 <= round(value, 2) <= 1.25),
    "coverage": ("Coverage", ".0%", lambda value, *_: 0.85 <= round(value, 2) <= 0.95),
    "mean_held": ("Mean held", ".0%", lambda value, *_: value >= 0.8),
    "bias": ("Bias of mean", "+.1%", lambda value, sampling, _: sampling != "even" or abs(value) < 0.03),
    "width": ("Width", ".1f", lambda value, sampling, _: sampling != "even" or value <= 1.5),
    "applicable": ("Applicable", ".0%", lambda value, sampling, _: sampling != "even" or round(value, 2) >= 0.9),
    "skill_found": ("Skill found", ".0%", lambda value, _, size: size < 150 or value >= 0.9),
    "false_claims": ("False claims", ".0%", lambda value, *_: value <= 0.05),
    "typo_named": ("Typo named", ".0%", lambda value, *_: value == 1),
}
COLUMNS = ("Samples", "Target", "Sampling", *(heading for heading, *_ in CLAIMS.values()))


def row(size, target, sampling):
    found = cell(sampling, target, size, range(FIRST_DRAW, FIRST_DRAW + DRAWS[size]), threads=1)
    figures = []
    for name, (_, form, holds) in CLAIMS.items():
        value = found.get(name, math.nan)
        figures.append(
            "" if math.isnan(value) else f"{value:{form}}" if holds(value, sampling, size) else f"**{value:{form}}**"
        )
    return f"{size:,}", target, sampling, *figures


def run():
    # A smaller sample usually holds none of the extremes.
    cells = [each for each in product(SIZES, TARGETS, SAMPLINGS) if each[0] >= 150 or each[1] != "rare extremes"]
    with ProcessPoolExecutor() as pool:
        yield from pool.map(row, *zip(*cells, strict=True))
