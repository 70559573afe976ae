"""Labels from Python and from Parquet mean what they did before a library stored them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from desk import encoded

from sightsmith.datasets.finding import read_layout
from sightsmith.datasets.opening import open_data
from sightsmith.datasets.sources.label_values import interpret_labels
from sightsmith.tasks import task_named

NUMBERS = [0.1, 0.3, 2.5, 7]


@pytest.fixture
def paths(desk):
    return [str(desk.folder / f"{n}.png") for n, _ in desk.put("{n}.png", 4, ["x"])]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_narrow_float_has_no_more_digits_than_it_was_given(desk, paths, dtype):
    array = np.array(NUMBERS, dtype)
    pd.DataFrame({"image": [encoded()] * 4, "label": array}).to_parquet(desk.folder / "t.parquet")
    sources = [
        (paths, array),
        (paths, torch.from_numpy(array)),
        (paths, torch.tensor(NUMBERS, dtype=torch.bfloat16)),
        (paths, pd.Series(array)),
        list(zip(paths, array, strict=True)),
        pd.DataFrame({"path": paths, "label": array}),
        pd.DataFrame({"path": paths, "label": pd.Series(NUMBERS, dtype="Float32")}),
        pl.DataFrame({"path": paths, "label": pl.Series(NUMBERS, dtype=pl.Float32, strict=False)}),
        desk.folder / "t.parquet",
    ]
    for source in sources:
        layout = read_layout(open_data(source), task=task_named("regression"))
        assert [example.value for example in layout.splits["train"].in_order()] == NUMBERS
    assert read_layout(desk.folder / "t.parquet").labels() == {"0.1", "0.3", "2.5", "7.0"}


def test_a_double_keeps_its_digits_and_a_stored_class_its_spelling(paths):
    widened = float(np.float32(0.1))
    layout = read_layout(open_data((paths, np.array([widened, 1, 2, 3]))), task=task_named("regression"))
    assert next(layout.splits["train"].in_order()).value == widened
    assert interpret_labels(["0.1"], known=[str(widened)]) == {"0.1": str(widened)}


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, "", " "])
def test_a_missing_label_in_a_pair_of_lists_is_as_in_a_dataframe(paths, missing, capsys):
    def labels_in(data):
        layout = read_layout(open_data(data))
        return [example.labels for example in layout.splits["train"].in_order()], layout.unlabelled_count

    for labels, expected in [
        (["a", missing, "b", "a"], ([("a",), ("b",), ("a",)], 1)),
        ([[1, 0, 1], missing, [0, 1, 0], [0, 0, 1]], ([("0", "2"), (), ("1",), ("2",)], 0)),
    ]:
        assert labels_in((paths, labels)) == labels_in(pd.DataFrame({"path": paths, "label": labels})) == expected
    assert "no label for the pictures 1," in capsys.readouterr().err
