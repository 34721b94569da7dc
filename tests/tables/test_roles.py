import pandas as pd
import pytest

from undermap.core.errors import InputError
from undermap.tables.files import open_table
from undermap.tables.roles import Role, between, candidates, column_for, looked_at

CLAY = Role("clay", "--clay", ("clay", "argile"), "clay", "sd", lambda name: "%" in name, between(0, 100))


def table(columns):
    return open_table(pd.DataFrame(columns))


@pytest.mark.parametrize(
    ("columns", "taken"),
    [
        ({"argile": [1, 2], "Clay": [3, 4]}, "Clay"),
        ({"topClay": [1, 2], "argile": [3, 4]}, "argile"),
        ({"clay_a": [1, 2], "clay_b %": [3, 4]}, "clay_b %"),
        ({"clay_a": [1, 2], "clay_b": [1.0, 2.0]}, "clay_a"),
        ({"clay_sd": [1, 2], "clay_type": ["a", "b"], "clay_mass": [300, 400]}, None),
        ({"clay_a": ["<1", "n/a", "-", "4"]}, "clay_a"),
    ],
)
def test_names_units_and_values_are_weighed(columns, taken):
    samples, column = column_for(table(columns), CLAY)
    assert column == samples.understood.get("clay") == taken


def test_a_nearly_empty_column_gives_way_and_that_is_said():
    samples, column = column_for(table({"clay": [5, -999, None, None], "clay_lab": [5, 6, 7, 8]}), CLAY)
    assert column == "clay_lab"
    assert "only 25%" in samples.notes[0]


def test_two_that_differ_stop_the_run_unless_one_is_given():
    samples = table({"clay_a": [1, 2], "clay_b": [3, 4]})
    with pytest.raises(InputError, match=r"'clay_a' and 'clay_b'.*--clay"):
        column_for(samples, CLAY)
    assert column_for(samples, CLAY, "Clay B")[1] == "clay_b"


def test_a_long_table_is_judged_on_rows_from_throughout():
    samples = table({"clay": [None] * 25_000 + [5] * 25_000})
    assert len(looked_at(samples)) <= 2000
    assert candidates(samples, CLAY)[0].suitable == pytest.approx(0.5, abs=0.01)
