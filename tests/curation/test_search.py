"""`embed` and `similar`."""

import json
import shutil

import numpy as np
import pytest

import sightsmith
from sightsmith import SightsmithError
from sightsmith.features import collection


def test_embed_needs_no_labels_and_replaces_only_its_own_file(cli, frozen, data, tmp_path):
    (data / "red/broken.png").write_text("no")
    shutil.copy(data / "red/red00.png", data / "loose.png")
    out = tmp_path / "f.npz"
    flags = [word for key, value in frozen.items() for word in (f"--{key}", value)]
    status, _, stderr = cli("embed", data, "--out", out, *flags)
    with np.load(out) as arrays:
        rows = dict(zip(arrays["paths"], arrays["features"], strict=True))
    assert status == 1 and "broken.png" in stderr and len(rows) == 61
    assert (rows[str(data / "loose.png")] == rows[str(data / "red/red00.png")]).all()
    (tmp_path / "list.csv").write_text("path\ndata/blue/blue01.png\ndata/red/red00.png")
    result = sightsmith.embed(tmp_path / "list.csv", out, **frozen)
    assert (result["features"] == [rows[path] for path in result["paths"]]).all() and len(np.load(out)["paths"]) == 2
    np.savez(out, paths=[], features=[])
    with pytest.raises(SightsmithError, match="has been edited"):
        sightsmith.embed(data, out, **frozen)


def test_a_runs_features_are_its_own(run, colours):
    result = sightsmith.embed(colours / "red", model=run)
    np.testing.assert_allclose(result["features"], sightsmith.load(run).embed(result["paths"]), atol=1e-5)


def test_the_nearest_come_first_and_a_second_search_opens_only_what_changed(cli, run, data, monkeypatch):
    query = data / "red/red00.png"
    shutil.copy(query, data / "blue/copy.png")
    matches = json.loads(cli("similar", query, "--among", data, "--model", run, "--top", 20, "--json")[1])
    assert matches[0] == {"path": str(data / "blue/copy.png"), "similarity": pytest.approx(1, abs=1e-3)}
    assert {match["path"] for match in matches[1:]} == set(map(str, data.glob("red/*"))) - {str(query)}
    assert [match["similarity"] for match in matches] == sorted(
        (match["similarity"] for match in matches), reverse=True
    )

    opened = []
    original = collection.compute_features

    def record_and_compute(examples, extractor):
        opened.extend(examples)
        return original(examples, extractor)

    monkeypatch.setattr(collection, original.__name__, record_and_compute)
    (data / "blue/copy.png").unlink()
    (data / "green/green00.png").write_bytes(query.read_bytes())
    lines = cli("similar", query, "--among", data, "--model", run, "--top", 2)[1].splitlines()
    assert [line.split("\t")[0] for line in lines] == [str(data / "green/green00.png"), matches[1]["path"]]
    assert [example.name for example in opened] == ["green/green00.png"]
    assert "Cannot read nowhere.png" in cli("similar", "nowhere.png", "--among", data, "--model", run)[2]
