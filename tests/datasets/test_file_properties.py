"""Recipe files and model.json: what is written reads back, and anything else gets a clear message."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import read
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sightsmith import SightsmithError
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import ModelConfig, config_from_values, config_to_values
from sightsmith.networks.catalogue import CATALOGUE
from sightsmith.runs import migrations
from sightsmith.support import schema
from sightsmith.training.loop.recipes import RECIPES, Recipe, find_recipe

CARD = read(Path(__file__).parents[1] / "fixtures/format-1/run/model.json")
CARD = config_to_values(config_from_values(migrations.migrate_model_config(CARD), Path()))
SCALARS = st.booleans() | st.integers(-5, 10**6) | st.floats() | st.text(max_size=6)
VALUES = st.recursive(
    st.none() | SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)


def places(values, above=()):
    for key, value in values.items():
        yield (*above, key)
        yield from places(value, (*above, key)) if isinstance(value, dict) else ()


def toml(value):
    return str(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("recipe") / "r.toml"


@given(
    base=st.sampled_from(list(RECIPES)),
    changes=st.fixed_dictionaries(
        {},
        optional={
            "epochs": st.integers(1, 1000),
            "lr": st.floats(1e-9, 10),
            "mixup": st.integers(0, 2),
            "schedule": st.sampled_from(["linear", "cosine"]),
        },
    ),
    flip=st.booleans(),
    saved=st.sampled_from([("", "\n"), ("\ufeff", "\r\n"), ("# mine\n\n", "\n\n")]),
)
def test_a_recipe_file_changes_what_it_names_and_nothing_else(file, base, changes, flip, saved):
    lines = [f"{key} = {toml(value)}" for key, value in {"base": base, **changes, "augmentation.flip": flip}.items()]
    file.write_bytes((saved[0] + saved[1].join(lines)).encode())
    recipe = find_recipe(str(file), "scratch")
    assert recipe == replace(RECIPES[base], **changes, augmentation=replace(RECIPES[base].augmentation, flip=flip))
    assert schema.parse(Recipe, schema.to_plain_values(recipe), "saved") == recipe


@settings(max_examples=150)
@given(place=st.sampled_from(list(places(schema.to_plain_values(Recipe())))), value=SCALARS)
def test_a_recipe_field_is_taken_as_written_or_refused_by_name(file, place, value):
    file.write_text(f"{'.'.join(place)} = {toml(value)}", "utf-8")
    try:
        found = schema.to_plain_values(find_recipe(str(file), "scratch"))
    except SightsmithError as error:
        assert place[-1] in str(error) or "TOML" in str(error)
    else:
        for key in place:
            found = found[key]
        assert found == value and isinstance(found, bool) == isinstance(value, bool)


@given(
    name=st.sampled_from(list(CATALOGUE)),
    classes=st.lists(st.text(), min_size=1, max_size=4, unique=True),
    fit=st.sampled_from(["crop", "squash", "pad"]),
    temperature=st.floats(0.01, 100),
)
def test_a_card_reads_back(name, classes, fit, temperature):
    spec, calibration = CATALOGUE[name].spec, Calibration(temperature=temperature)
    config = ModelConfig(name, spec, classes, Preprocessing(size=spec.size, fit=fit), calibration=calibration)
    assert config_from_values(json.loads(json.dumps(config_to_values(config))), Path()) == config


@settings(max_examples=300)
@given(place=st.sampled_from(list(places(CARD))), value=VALUES)
@example(place=("preprocessing", "mean"), value=[float("nan"), 0, 0])
@example(place=("calibration", "novelty_percentiles"), value=[float("nan")])
def test_a_damaged_card_is_refused_or_is_sound(place, value):
    damaged = table = json.loads(json.dumps(CARD))
    for key in place[:-1]:
        table = table[key]
    table[place[-1]] = value
    with suppress(SightsmithError):
        config = config_from_values(damaged, Path())
        assert config_from_values(json.loads(json.dumps(config_to_values(config), allow_nan=False)), Path()) == config


@given(st.integers(2, 10**6))
def test_a_newer_format_is_refused(version):
    with pytest.raises(SightsmithError, match=f"has format {version}.*upgrade sightsmith"):
        config_from_values({"format_version": version}, Path())
