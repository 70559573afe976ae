"""Labelling and checking, from an unlabelled folder to a trained model."""

import csv
import json
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import COLOURS, SINGLE_LABEL, start, write_pictures
from PIL import Image
from playwright.sync_api import expect

import sightsmith
from sightsmith import SightsmithError
from sightsmith.curation.auditing.noise_model import NoiseModel
from sightsmith.curation.labelling import checking
from sightsmith.curation.labelling.app import make_app
from sightsmith.curation.labelling.choosing import ReviewHeads, choose_batch
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.session import open_session
from sightsmith.curation.review import open_listing
from sightsmith.datasets.options import DataOptions
from sightsmith.features.head import FeatureSet
from sightsmith.training.config import TrainConfig

# A class name that would do harm if it were taken for a formula, for HTML, or for several cells.
AWKWARD_NAME = '=1+1; <img src=x onerror=alert(1)> "b", c'


def rows_of(table):
    """Return the rows of a table of labels, by the name of each picture's file."""
    with table.open(newline="", encoding="utf-8-sig") as stream:
        return {Path(row["path"]).name: row for row in csv.DictReader(stream)}


def write_unlabelled(folder, count=20):
    """Write `count` pictures of each colour straight into a folder, so that they have no labels."""
    for file in list(write_pictures(folder, count).glob("*/*")):
        file.rename(folder / file.name)
    for name in COLOURS:
        (folder / name).rmdir()
    return folder


@pytest.fixture
def network(timm_model):
    """The options that name a small pretrained network."""
    return {key: timm_model[key] for key in ("model", "weights", "size")}


def as_flags(options):
    return [word for key, value in options.items() for word in (f"--{key}", value)]


@contextmanager
def served(network, *arguments):
    """Run `sightsmith review` in a process of its own, and yield the page's address. The process is then killed."""
    process = start("-m", "sightsmith", "review", *arguments, *as_flags(network), "--port", 0)
    try:
        announcement = next(line for line in process.stderr if "Serving on" in line or "Error" in line)
        yield re.search(r"http://\S+", announcement)[0]
    finally:
        process.kill()
        process.communicate()


def session_with_features(data, table, network):
    """Return a review session in which every picture has its features."""
    store = LabelStore(table, open_listing(data, None, table, DataOptions()))
    options = TrainConfig.parse(network)
    session = open_session(store, network=options, hardware=options, decoding=options)
    session.features.compute_queued()
    return session


@pytest.fixture
def client(network, tmp_path):
    """A function that starts a review of some data, and returns a client for its routes."""

    def open_client(data):
        session = session_with_features(data, tmp_path / "labels.csv", network)
        return TestClient(make_app(session), "http://127.0.0.1:8001")

    return open_client


def decide(client, entry, label, source="person"):
    return client.post("/decide", json=[{"id": entry["id"], "was": entry["decision"], "now": [label, source]}])


def test_the_whole_job_in_a_browser(network, timm_model, tmp_path, page):
    data = write_unlabelled(tmp_path / "new", 22)
    table = tmp_path / "labels.csv"
    before = {file: file.read_bytes() for file in data.iterdir()}
    with served(network, data, "--out", table) as address:
        page.goto(address)
        expect(page.locator("#counts")).to_have_text("0 of 66 pictures are labelled, in 0 classes")
        for colour in COLOURS:  # the first batch, by selecting pictures and naming new classes
            expect(page.locator(".tile")).to_have_count(24)
            for tile in page.locator(f".tile[title*='/{colour}']").all():
                tile.click()
            page.keyboard.press("/")
            page.keyboard.type(AWKWARD_NAME if colour == "red" else colour)
            page.keyboard.press("Enter")
        expect(page.locator("section h2", has_text=AWKWARD_NAME)).to_be_visible()
        assert len(rows_of(table)) == 24  # no suggestion has been written

        page.locator("section", has=page.locator("h2:text-is('blue')")).locator(".tile").first.click()
        name = Path(page.get_attribute(".tile.current", "title")).name
        page.keyboard.press("v")
        page.wait_for_function("() => document.querySelector('#large[open] img').naturalWidth == 16")
        for key in "v2":
            page.keyboard.press(key)
        expect(page.locator("#counts")).to_contain_text("25 of 66")
        assert (rows_of(table)[name]["label"], rows_of(table)[name]["source"]) == ("green", "person")
        page.reload()
        page.keyboard.press("u")
        expect(page.locator("#counts")).to_contain_text("24 of 66")
        page.keyboard.press("x")
        expect(page.locator("#counts")).to_contain_text("1 left out")
    page.keyboard.press("1")
    expect(page.locator("#message")).to_contain_text("Not saved")

    with served(network, data, "--out", table) as address:  # after the server was killed
        page.goto(address)
        expect(page.locator("#counts")).to_have_text("24 of 66 pictures are labelled, in 3 classes · 1 left out")
        page.keyboard.press("n")
        for _ in range(60):
            page.evaluate("() => queue")
            if page.locator(".tile").count():
                page.keyboard.press("a" if page.locator("section:has(.current) button").count() else "Enter")
        expect(page.locator("#groups")).to_have_text("Every picture is decided.")
        for text in ("r", "gre\n", "lime\n"):
            page.keyboard.type(text)
        expect(page.locator("#message")).to_have_text("22 pictures are now lime.")
        assert httpx.get(address, headers={"Host": "example.test"}, trust_env=False).status_code == 403
    rows = rows_of(table)
    assert name not in rows and {row["source"] for row in rows.values()} == {"person", "confirmed"}
    assert before == {file: file.read_bytes() for file in data.iterdir()}
    classifier = sightsmith.train(table, tmp_path / "run", **timm_model)
    fresh = sorted(write_pictures(tmp_path / "fresh", 1, seed=1).glob("*/*"))
    assert [answer.label for answer in classifier.predict(fresh)] == ["blue", "lime", AWKWARD_NAME]


def test_checking_in_a_browser(network, data, tmp_path, page):
    (data / "red/red03.png").rename(data / "blue/red03.png")
    shutil.copy(data / "green/green00.png", data / "green/twin.png")
    table = tmp_path / "labels.csv"
    with served(network, data, "--out", table) as address:
        page.goto(address)
        page.click("#tab-check")
        expect(page.locator(".tile.current")).to_contain_text("blue → red?", timeout=60_000)
        page.keyboard.press("Enter")
        page.locator("section", has_text="twin.png").get_by_text("Keep only the first").click()
        expect(page.locator("#counts")).to_contain_text("1 left out")
        page.keyboard.press("n")
        page.evaluate("() => queue")
        assert "twin.png" not in page.inner_text("#groups") and "in doubt" not in page.inner_text("#groups")
    rows = rows_of(table)
    assert len(rows) == 61 and (rows["red03.png"]["label"], rows["red03.png"]["source"]) == ("red", "checked")
    assert (rows["red04.png"]["source"], rows["twin.png"]["source"]) == ("data", "left out")


def test_the_check_reuses_the_copies_that_the_feature_worker_found(network, data, tmp_path, monkeypatch):
    for name in ("twin", "triplet"):
        shutil.copy(data / "green/green00.png", data / f"green/{name}.png")
    session = session_with_features(data, tmp_path / "labels.csv", network)
    session.features.update_groups()
    checker = checking.ReviewChecker(session)

    def shown_copies():
        sections = [section for section in checker.findings()["groups"] if section.get("copies")]
        return {Path(entry["path"]).name for section in sections for entry in section["pictures"]}

    with monkeypatch.context() as patch:
        patch.delattr(checking, "assign_groups")  # so that grouping the pictures again would fail
        assert shown_copies() >= {"green00.png", "twin.png", "triplet.png"}
    (data / "green/twin.png").unlink()
    assert shown_copies() & {"green00.png", "twin.png", "triplet.png"} == {"green00.png", "triplet.png"}


def test_only_its_own_page_is_answered_and_only_listed_pictures_are_served(client, tmp_path):
    api = client(write_unlabelled(tmp_path / "new", 3))
    [entry, *_] = api.get("/next").json()
    change = json.dumps([{"id": entry["id"], "was": ["", ""], "now": ["a", "person"]}])
    for headers in ({"Origin": "http://example.test"}, {"Host": "example.test:8001"}, {"Sec-Fetch-Site": "same-site"}):
        assert api.get(f"/pictures/{entry['id']}", headers=headers).status_code == 403
        assert (
            api.post("/decide", content=change, headers={"Content-Type": "application/json", **headers}).status_code
            == 403
        )
    assert api.post("/decide", content=change, headers={"Content-Type": "text/plain"}).status_code == 415
    assert api.get(f"/pictures/{entry['id']}").headers["content-type"] == "image/jpeg"
    assert api.get("/pictures/red00.png").status_code == api.get("/pictures/..%2Flabels.csv").status_code == 404
    assert decide(api, entry, "two\nlines").status_code == 400 and not (tmp_path / "labels.csv").exists()


def test_a_second_tab_and_another_program_lose_nothing(client, tmp_path):
    api = client(write_unlabelled(tmp_path / "new", 3))
    first, second, third, *_ = api.get("/next").json()
    assert decide(api, first, "mine").json() == {"stale": {}}
    assert decide(api, first, "suggested", "confirmed").json() == {"stale": {first["id"]: ["mine", "person"]}}
    with (tmp_path / "labels.csv").open("a") as table:
        table.write(f"{second['path']},theirs\n")
    decide(api, third, "mine")
    assert [row["label"] for row in rows_of(tmp_path / "labels.csv").values()] == ["mine", "theirs", "mine"]


def test_any_name_comes_back_through_train(client, tmp_path):
    names = [
        "-1",
        "'=x",
        "a;b",
        "a|b",
        "a, b",
        "a",
        "[1]",
        "#N/A",
        "007",
        "ひまわり",
        "it's",
        'say "hi"',
        "two  spaces",
    ]
    write_unlabelled(tmp_path / "=new", 9)
    (tmp_path / "=new/red00.png").rename(tmp_path / "=new/a,  b;.png")
    api = client(tmp_path / "=new")
    for name in names * 2:
        decide(api, api.get("/next").json()[0], name)
    summary = sightsmith.data(tmp_path / "labels.csv")
    assert (summary["classes"], summary["multi_label"], summary["left_out"]) == (sorted(names), False, [])
    assert not any(
        cell.startswith(tuple("=-+@")) for row in rows_of(tmp_path / "labels.csv").values() for cell in row.values()
    )


def test_the_score_rests_on_pictures_that_were_not_chosen_for_being_hard(client, tmp_path):
    api = client(write_unlabelled(tmp_path / "new", 100))
    random_count = 0
    for _ in range(4):
        for entry in api.get("/next").json():
            random_count += entry["reason"] == "random"
            decide(api, entry, re.match("[a-z]+", Path(entry["path"]).name)[0])
    progress = api.get("/progress").json()
    assert random_count == 16 <= progress["accuracy"]["count"] <= 24 and progress["accuracy"]["top1"] == 1
    assert progress["change"] == {"share": 0, "labels": 24, "helps": False}


def test_a_class_without_a_label_is_brought_forward():
    random = np.random.default_rng(0)
    classes = np.append(np.arange(560) % 3, [3] * 20)
    rows = (random.normal(size=(4, 64))[classes] + 0.7 * random.normal(size=(580, 64))).astype(np.float32)
    head_fitter = ReviewHeads((FeatureSet("all", slice(0, rows.shape[1])),))
    choices = choose_batch(head_fitter, rows[:60], list(map(str, classes[:60])), [""] * 60, rows[60:], 24, 4)
    assert len({choice.position for choice in choices}) == 24
    assert 3 in [classes[60 + choice.position] for choice in choices if choice.reason == "unlike"]


def test_list_names_unlabelled_pictures_and_writes_no_table(cli, network, colours, tmp_path):
    new = write_unlabelled(tmp_path / "new", 5)
    flags = as_flags(network)
    status, printed, _ = cli("review", colours, "--unlabelled", new, "--out", tmp_path / "t.csv", "--list", 7, *flags)
    assert status == 0 and len(set(printed.splitlines()) & set(map(str, new.iterdir()))) == 7
    assert sorted(file.name for file in tmp_path.iterdir()) == [".t.csv.memory", "new"]
    (tmp_path / "t.csv").write_text("item,price\n")
    with pytest.raises(SightsmithError, match="will not write over it"):
        sightsmith.review(new, tmp_path / "t.csv", list=1, **network)


@pytest.mark.parametrize("share", [0.0, 0.1])
def test_the_error_probability_is_calibrated_even_where_the_head_is_too_sure(share):
    random = np.random.default_rng(0)
    logits = 3 * random.normal(size=(4000, 5))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(1)
    labels = np.where(random.random(4000) < share, (truth + random.integers(1, 5, 4000)) % 5, truth)
    is_wrong = labels != truth

    probabilities = NoiseModel.fit(SINGLE_LABEL, 4 * logits, labels).error_probabilities(4 * logits, labels)
    assert probabilities.sum() == pytest.approx(is_wrong.sum(), abs=50)
    is_suspect = probabilities > 0.5
    if is_suspect.sum() >= 10:
        assert is_wrong[is_suspect].mean() == pytest.approx(probabilities[is_suspect].mean(), abs=0.08)


def test_audit_writes_a_clean_table_and_shows_the_copy_that_leaks(cli, network, tmp_path, page):
    data = write_pictures(tmp_path / "data/train").parent
    write_pictures(data / "val", 3, seed=1)
    (data / "train/red/red03.png").rename(data / "train/blue/red03.png")
    (data / "train/red/bad.png").write_text("no picture")
    for name in [*(f"train/green/copy  {n}.png" for n in range(14)), "val/green/leak.png"]:
        shutil.copy(data / "train/green/green00.png", data / name)
    result = sightsmith.audit(data, **network, write=tmp_path / "clean.csv", report=tmp_path / "audit.html")
    reasons = {Path(entry["path"]).name: entry["reason"] for entry in result["written"]["left_out"]}
    assert "wrong" in reasons["red03.png"] and reasons["bad.png"] == "unreadable" and reasons["green00.png"] == "a copy"
    summary = sightsmith.data(tmp_path / "clean.csv")
    assert (summary["train"], summary["validation"], summary["groups"], result["wrong_labels"]) == (58, 10, 68, 1)
    page.goto((tmp_path / "audit.html").as_uri())
    assert page.locator("#copies img[title$='leak.png']").count() == 1 and "copy  13.png" in page.inner_text("#copies")
    assert "exists" in cli("audit", data, "--weights", "none", "--write", tmp_path / "clean.csv")[2]


def test_audit_takes_a_folder_without_labels(cli, tmp_path):
    shutil.copy(write_unlabelled(tmp_path / "new", 2) / "red00.png", tmp_path / "new/again.png")
    status, printed, _ = cli("audit", tmp_path / "new", "--weights", "none", "--report", tmp_path / "audit.html")
    assert status == 0 and "7 readable pictures" in printed and "Sets of copies: 1" in printed


def test_predict_sums_up_a_folder_and_notices_change(cli, timm_model, tmp_path):
    data = write_pictures(tmp_path / "data", 60)
    run = tmp_path / "run"
    sightsmith.train(data, run, **timm_model, max_error="10%")
    new = write_pictures(tmp_path / "new", 20, seed=1)
    answers = list(sightsmith.predict(run, new))
    stderr = cli("predict", run, new)[2]
    unknown = sum(answer.unknown for answer in answers)
    marked = sum(answer.needs_review for answer in answers)
    assert stderr.startswith("60 pictures: ") and stderr.endswith(f"; {unknown} unknown; {marked} for review.\n")
    for number in range(25):
        Image.effect_noise((16, 16), 90).save(new / f"{number}.png")
    assert f"sightsmith review {data} --unlabelled {new} --out" in cli("predict", run, new)[2]
