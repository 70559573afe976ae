"""Training on tiles, with labels for whole pictures."""

import pytest
from helpers import read
from tiled import CASES


@pytest.mark.parametrize("case", CASES)
def test_scores_count_pictures_and_not_tiles(tiled, case):
    assert read(tiled.run(case) / "metrics.json")["held_out"]["count"] == 48
