"""`review --classes`, and searching by words."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import split_command
from playwright.sync_api import expect
from test_review import AWKWARD_NAME, decide, rows_of, session_with_features, write_unlabelled
from test_review_page import digit_buttons, press, serving

import sightsmith
from sightsmith import SightsmithError
from sightsmith.curation import review as review_module
from sightsmith.curation.labelling import choosing
from sightsmith.curation.labelling.app import make_app
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.next_step import train_command
from sightsmith.curation.labelling.session import open_session
from sightsmith.curation.review import open_listing
from sightsmith.datasets.class_list import parse_classes
from sightsmith.datasets.options import DataOptions
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import FeatureSet
from sightsmith.training.config import TrainConfig

CLASSES = "red,green,blue"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_unlabelled(tmp_path_factory.mktemp("photos"), 20)


@pytest.fixture
def table(tmp_path):
    return tmp_path / "labels.csv"


def open_store(photos, table, classes):
    return LabelStore(table, open_listing(photos, None, table, DataOptions()), parse_classes(classes))


@pytest.fixture
def start(words, photos, table):
    """A function that opens a review with words, in which the first `limit` pictures have features."""

    def open_review(classes=CLASSES, limit=None):
        options = TrainConfig()
        session = open_session(open_store(photos, table, classes), options, options, options, uses_words=True)
        session.features.compute_queued(limit)
        return session

    return open_review


def client_of(session):
    return TestClient(make_app(session), "http://127.0.0.1:8001")


def colour_of(entry):
    return Path(entry["path"]).stem.rstrip("0123456789")


def are_suggestions_right(entries):
    return bool(entries) and all(entry["suggested"][0] == colour_of(entry) for entry in entries)


def test_every_class_is_suggested_from_the_first_screen_on(start):
    api = client_of(start())
    batch = api.get("/next").json()
    assert len(batch) == 24 and are_suggestions_right(batch)
    reds, greens = ([entry for entry in batch if colour_of(entry) == colour] for colour in ("red", "green"))
    for entry in [*reds[:2], *greens[:2]]:  # Blue never has a label.
        decide(api, entry, colour_of(entry))
        assert are_suggestions_right(api.get("/next").json())


def test_first_labels_do_not_crowd_out_the_classes_that_have_none(monkeypatch):
    random = np.random.default_rng(0)
    names = [f"{number:02}" for number in range(20)]
    numbers = random.integers(20, size=600)
    embeddings = np.eye(20)[numbers] + random.normal(0, 0.25, (600, 20))
    rows = np.hstack([embeddings, np.eye(20)[numbers] + random.normal(0, 0.4, (600, 20))]).astype(np.float32)
    monkeypatch.setattr(choosing, "zero_shot_weight", lambda _: 5 * np.eye(20, dtype=np.float32))

    def accuracy(count):
        heads = choosing.ReviewHeads((FeatureSet("all", slice(20, 40)),), lambda: parse_classes(names))
        _, logits = heads.suggest(rows[:count], [names[n] for n in numbers[:count]], [""] * count, rows[100:])
        return np.mean(logits.argmax(1) == numbers[100:])

    assert min(map(accuracy, (1, 12, 24))) > accuracy(0) - 0.05


def test_no_picture_is_offered_before_it_has_a_suggestion(start):
    session = start(limit=0)
    assert session.next_pictures(24) == []
    session.features.compute_queued(5)
    assert len(session.next_pictures(24)) == 5 and are_suggestions_right(session.next_pictures(24))


def test_only_random_pictures_measure_the_words(start):
    api = client_of(start())
    batch = api.get("/next").json()
    drawn = [entry for entry in batch if entry["reason"] == "random"]
    chosen = [entry for entry in [*batch, *api.get("/search?text=red").json()] if entry["id"] > drawn[-1]["id"]]
    api.post("/decide", json=[{"id": entry["id"], "was": ["", ""], "now": ["green", "person"]} for entry in chosen])
    assert api.get("/progress").json()["words"]["score"] is None

    for entry in drawn:
        decide(api, entry, colour_of(entry), "confirmed")
    api.get("/next")  # Its draws pass over some of the chosen pictures.
    report = api.get("/progress").json()["words"]
    assert report["text"] == (
        "The words alone are right on 100% (70% to 100%) of 12 random pictures. "
        "That holds only if you looked at each, since 12 of the labels are accepted suggestions."
    )


def test_words_that_mislead_are_called_useless_and_labels_overrule_them(start):
    api = client_of(start())
    label_of = {"red": "green", "green": "blue", "blue": "red"}
    for entry in api.get("/next").json():
        decide(api, entry, label_of[colour_of(entry)])
    report = api.get("/progress").json()["words"]
    assert report["is_poor"] and "They are nearly useless here, where guessing gives 33%" in report["text"]
    assert all(entry["suggested"][0] == label_of[colour_of(entry)] for entry in api.get("/next").json())


def test_listed_classes_follow_renaming_and_the_tables_spelling(start, table):
    table.write_text("path,label\n")
    session = start({"red": "", "Green": "", "sky": "blue", "sea": ""})
    api = client_of(session)
    assert api.get("/counts").json()["digits"] == ["red", "Green", "sky", "sea"]
    decide(api, api.get("/next").json()[0], "red")
    [change] = api.post("/rename", json={"old": "red", "new": "rose"}).json()
    api.post("/rename", json={"old": "sky", "new": "air"})
    assert api.get("/counts").json()["digits"] == ["rose", "Green", "air", "sea"]

    api.post("/decide", json=[{"id": change["id"], "was": change["now"], "now": change["was"]}])  # Undo
    assert api.get("/counts").json()["digits"] == ["red", "Green", "air", "sea"]
    api.post("/rename", json={"old": "sea", "new": "air"})
    table.write_text(table.read_text().replace(",red", ",RED"))
    assert api.get("/counts").json()["classes"] == [["Green", 0], ["RED", 1], ["air", 0]]
    assert session.store.listed_classes() == (("RED", ""), ("Green", ""), ("air", "blue"))


@pytest.mark.parametrize(
    ("folders", "labels"), [(["camera1", "camera2/May"], set()), (["01.Red_fox", "badger"], {"01.Red_fox", "badger"})]
)
def test_folders_are_labels_only_if_one_is_a_listed_class(photos, table, tmp_path, folders, labels):
    for folder, file in zip(folders, photos.iterdir(), strict=False):
        (tmp_path / "data" / folder).mkdir(parents=True)
        shutil.copy(file, tmp_path / "data" / folder)
    store = open_store(tmp_path / "data", table, "red fox,deer")
    assert len(store.order) == 2 and store.classes() == labels
    assert store.offered_classes() == (labels or {"red fox"}) | {"deer"}


def test_the_command_remembers_its_classes_and_leads_to_train(words, photos, table, timm_model, monkeypatch, capsys):
    def label_a_batch(app, *_):
        api = TestClient(app, "http://127.0.0.1:8001")
        for entry in api.get("/next").json():
            decide(api, entry, entry["suggested"][0])

    monkeypatch.setattr(review_module, "run_app", label_a_batch)
    sightsmith.review(photos, table, classes=CLASSES, port=0)
    *_, verdict, next_step = capsys.readouterr().err.splitlines()
    assert verdict == "The words alone are right on 100% (70% to 100%) of 12 random pictures."
    command = split_command(next_step.partition("Next: ")[2])
    assert command == ["sightsmith", "train", str(table), "--words", "--classes", "red,green,blue", "--out", "RUN"]

    paths = sightsmith.review(photos, table, list=5)
    assert len(paths) == 5 and not {Path(path).name for path in paths} & set(rows_of(table))
    assert "the earlier --classes: red, green" in capsys.readouterr().err
    sightsmith.review(photos, table, list=5, model=timm_model["model"], weights=timm_model["weights"])
    assert "their words are not used" in capsys.readouterr().err


@pytest.mark.parametrize(
    "classes", [{"fox": "red, and\nsmall", "deer": ""}, [f"species {n}" for n in range(40)], ["1,2", "it's"]]
)
def test_the_next_command_gives_train_the_same_classes(photos, table, classes):
    command = split_command(train_command(open_store(photos, table, classes), photos, region=None))
    assert command[:4] == ["sightsmith", "train", str(photos), "--classes"]  # There is no label yet.
    assert parse_classes(command[4]) == parse_classes(classes) and len(command[4]) <= 200


@pytest.mark.parametrize("flag", [{"model": "coatnet-0"}, {"weights": "none"}, {"size": 64}, {"tile": 64}])
def test_other_networks_are_refused(photos, table, flag):
    message = f"uses its own networks, on whole pictures; leave out --{next(iter(flag))}"
    with pytest.raises(SightsmithError, match=f"--classes {message}"):
        sightsmith.review(photos, table, classes=CLASSES, list=1, **flag)
    with pytest.raises(SightsmithError, match=f"--text {message}"):
        sightsmith.similar(text="red", among=photos, **flag)


def test_the_page_with_words(start, table, page):
    with serving(start(["red", "green", "blue", AWKWARD_NAME])) as address:
        page.goto(address)
        press(page, "")
        assert digit_buttons(page) == ["1 red", "2 green", "3 blue", f"4 {AWKWARD_NAME}"]
        drawn = page.locator("section", has_text="Drawn at random")
        assert (drawn.locator(".tile").count(), drawn.locator("button").count()) == (12, 0)
        press(page, "a", "s\n")
        expect(page.locator("#message")).to_contain_text("accepted one by one")
        assert not table.exists()

        page.keyboard.press("Escape")
        press(page, "\n" * 12, "n")
        expect(page.locator("#words")).to_contain_text("of 12 random pictures")
        press(page, "w<b>x</b> & #blue blue\n")
        expect(page.locator("section h2")).to_have_text("Best matches for “<b>x</b> & #blue blue”")
        assert Path(page.get_attribute(".tile.current", "title")).name.startswith("blue")
        assert len(rows_of(table)) == 12
        page.goto("about:blank")


def test_a_search_without_classes_says_what_would_allow_it(photos, table, timm_model):
    api = client_of(session_with_features(photos, table, timm_model))
    error = api.get("/search?text=red").json()["error"]
    assert "run review again with --classes" in error and error in api.get("/").text


def test_similar_finds_words_among_the_features_that_review_cached(start, photos, monkeypatch):
    start()
    monkeypatch.delattr(Extractor, "run")
    matches = sightsmith.similar(text="something green", among=photos, top=21)
    assert [colour_of(match) == "green" for match in matches] == [True] * 20 + [False]
    assert matches[0]["similarity"] > matches[-1]["similarity"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"among": "x"}, "Give a picture to look for, or some words"),
        ({"picture": "a.png", "text": "red", "among": "x"}, "not both"),
        ({"text": " ?", "among": "x"}, "no words to search for"),
        ({"text": "red"}, "with --among"),
    ],
)
def test_similar_takes_one_query(arguments, message):
    with pytest.raises(SightsmithError, match=message):
        sightsmith.similar(**arguments)
