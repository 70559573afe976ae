"""report.html, in a real browser the size of a phone."""

import numpy as np
from helpers import TINY, write_pictures
from PIL import Image

import sightsmith

NAME = "<script>alert(1)<\\script><img src=x onerror=alert(2)>"


def test_every_part_works_and_names_stay_text(run, tmp_path, page):
    data = write_pictures(tmp_path / "data", {"red": 6, "green": 3, "blue": 1}, seed=1)
    (data / "red/red00.png").rename(data / "blue" / f"{NAME}.png")
    sightsmith.evaluate(run, data, report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    verdict = page.inner_text("#verdict")
    assert all(text in verdict for text in ("90.0%", "59.6% to 98.2%", "50.0%", "independent", "blue"))
    assert page.locator("svg").count() == 4 and page.locator("#samples img").count() == 3
    assert f"{NAME}.png" in page.inner_text("#mistakes") and page.locator("#mistakes img").count() == 2

    for expected in (["blue", "green", "red"], ["red", "green", "blue"]):
        page.click("#classes th:has-text('pictures')")
        assert page.locator("#classes td:first-child").all_inner_texts() == expected
    page.click("[data-opens=cell-0-2]")
    assert NAME in page.inner_text("dialog[open]")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_verdict_says_when_the_pictures_made_the_model(run, colours, tmp_path):
    assert "also chose the model" in (run / "report.html").read_text()
    sightsmith.evaluate(run, colours, report=tmp_path / "page.html")
    assert "48 in training, 12 in validation" in (tmp_path / "page.html").read_text()


def test_a_thousand_classes(tmp_path, page):
    random = np.random.default_rng(0)
    for number in range(1000):
        (folder := tmp_path / "data" / f"{NAME}{number}").mkdir(parents=True)
        for copy in range(2):  # noise, which compresses worst
            Image.fromarray(random.integers(0, 256, (150, 150, 3), np.uint8)).save(folder / f"{copy}.jpg")
    sightsmith.train(tmp_path / "data", tmp_path / "run", model=TINY, epochs=1)
    assert (tmp_path / "run/report.html").stat().st_size < 10e6
    page.goto((tmp_path / "run/report.html").as_uri())
    page.click("#classes th:has-text('class')")
    assert page.locator("#classes tbody tr").count() == 1000
    assert page.inner_text("#classes tbody tr:last-child td") == f"{NAME}999"
    page.click("#confusion button.link[data-opens]")
    assert page.locator("dialog[open] img").count() == 1
