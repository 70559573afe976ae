"""report.html, in a real browser the size of a phone."""

import shutil

import numpy as np
import pytest
from helpers import TINY, read, write_pictures
from PIL import Image

import sightsmith
from sightsmith.evaluation import report_pictures
from sightsmith.model.heat import overlay_heat

NAME = "<script>alert(1)<\\script><img src=x onerror=alert(2)>"


def test_every_part_works_and_names_stay_text(run, tmp_path, page):
    data = write_pictures(tmp_path / "data", {"red": 6, "green": 3, "blue": 1}, seed=1)
    (data / "red/red00.png").rename(data / "blue" / f"{NAME}.png")
    sightsmith.evaluate(run, data, report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    verdict = page.inner_text("#verdict")
    assert all(text in verdict for text in ("90.0%", "54.1% to 99.5%", "50.0%", "independent", "blue"))
    assert page.locator("svg[role=img]").count() == 4 and page.locator("#samples img").count() == 3
    assert f"{NAME}.png" in page.inner_text("#mistakes") and page.locator("#mistakes img").count() == 2

    for expected in (["blue", "green", "red"], ["red", "green", "blue"]):
        page.click("#classes th:has-text('pictures')")
        assert page.locator("#classes td:first-child").all_inner_texts() == expected
    page.click("[data-opens=cell-0-2]")
    assert NAME in page.inner_text("dialog[open]")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_verdict_says_when_the_pictures_made_the_model(run, colours, tmp_path):
    assert "also chose the model" in (run / "report.html").read_text("utf-8")
    sightsmith.evaluate(run, colours, report=tmp_path / "page.html")
    assert "48 in training, 12 in validation" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.slow
def test_a_thousand_classes(tmp_path, page):
    random = np.random.default_rng(0)
    for number in range(1000):
        (folder := tmp_path / "data" / f"{NAME}{number}").mkdir(parents=True)
        for copy in range(2):  # noise, which compresses worst
            Image.fromarray(random.integers(0, 256, (150, 150, 3), np.uint8)).save(folder / f"{copy}.jpg")
    sightsmith.train(tmp_path / "data", tmp_path / "run", model=TINY, epochs=1, find_groups=False)
    assert (tmp_path / "run/report.html").stat().st_size < 10e6
    page.goto((tmp_path / "run/report.html").as_uri())
    page.click("#classes th:has-text('class')")
    assert page.locator("#classes tbody tr").count() == 1000
    assert page.inner_text("#classes tbody tr:last-child td") == f"{NAME}999"
    page.click("#confusion button.link[data-opens]")
    assert page.locator("dialog[open] img").count() == 1


def test_mistakes_of_a_refitted_head_are_explained_by_the_head_that_made_them(timm_model, tmp_path, page, monkeypatch):
    data, drawn, heat_map = write_pictures(tmp_path / "data"), [], report_pictures.heat_map
    (data / "red/red00.png").rename(wrong := data / "blue/red00.png")
    monkeypatch.setattr(report_pictures, "heat_map", lambda *given: drawn.append(given) or heat_map(*given))
    classifier = sightsmith.train(data, tmp_path / "run", **timm_model)
    page.goto((tmp_path / "run/report.html").as_uri())
    assert "before the model was refitted" in page.inner_text("#mistakes") and not page.locator("#learning").count()
    assert f"{read(tmp_path / 'run/metrics.json')['held_out']['top1']:.1%}" in page.inner_text("#verdict")
    *_, target, weight = drawn[0]
    [row] = [row for row in classifier.held_out if row["path"] == str(wrong)]
    assert classifier.classes[target] == row["predicted"] == "red" and not np.allclose(weight, classifier.linear[0])


def test_the_report_says_when_the_head_beat_fine_tuning(timm_model, colours, tmp_path, page):
    sightsmith.train(colours, tmp_path, **timm_model, epochs=3, lr=1e-6)
    page.goto((tmp_path / "report.html").as_uri())
    assert read(tmp_path / "metrics.json")["weights"] == "head" and "that head is the model" in page.inner_text(
        "#learning"
    )
    assert "Train for longer" not in page.inner_text("main") and "is the final model" not in page.inner_text("main")


def test_several_labels_are_charted_at_the_models_thresholds(timm_model, tmp_path, page):
    files = sorted(write_pictures(tmp_path / "data").glob("*/*"))
    rows = [f"{file},{file.parent.name}" for file in files]
    (tmp_path / "all.csv").write_text(
        "\n".join(["path,label", *(row + ";odd" * (n % 7 == 0) for n, row in enumerate(rows))])
    )
    (tmp_path / "plain.csv").write_text("\n".join(["path,label", *rows]))
    model = sightsmith.train(tmp_path / "all.csv", tmp_path / "run", **timm_model)
    model.thresholds[model.classes.index("odd")] = 0.001
    metrics = sightsmith.evaluate(model, tmp_path / "plain.csv", report=tmp_path / "page.html")
    answers = model.predict(files)
    right = np.mean(
        [(c in p.labels) == (c == f.parent.name) for p, f in zip(answers, files, strict=True) for c in model.classes]
    )
    page.goto((tmp_path / "page.html").as_uri())
    assert right < 0.9 and f"of all answers, {right:.1%} are" in page.inner_text("#confidence")
    assert f"odd: claimed for {sum('odd' in p.labels for p in answers)} pictures" in page.inner_text("#verdict")
    page.eval_on_selector("#classes .scroll", "box => box.scrollLeft = 9999")
    assert page.locator("#classes tbody td").first.bounding_box()["x"] > 0 and "100% sure" not in page.inner_text(
        "main"
    )
    assert metrics["answer_accuracy"] == right and f"{metrics['baseline_map']:.1%}" in page.inner_text("#verdict")
    assert f"over {metrics['surest']['confidence']:.1%} sure" in page.inner_text("#confidence")
    for _ in range(2):  # its recall is a dash, which sorts last either way
        page.click("#classes th:has-text('recall')")
        assert page.inner_text("#classes tbody tr:last-child td") == "odd"


def test_the_matrix_keeps_its_names_readable_and_lists_every_picture(tmp_path, page):
    names = ["ひまわり", *(f"surface defect of the very long kind, number {n}" for n in range(6))]
    names += ["Tomato___Tomato_Yellow_Leaf_Curl_Virus", "Pneumonoultramicroscopicsilicovolcanoconiosis", "sunflowers"]
    data = write_pictures(tmp_path / "data", dict.fromkeys(names, 3) | {"red": 46})
    model = sightsmith.train(data, tmp_path / "run", model=TINY, epochs=5, batch_size=8)
    metrics = sightsmith.evaluate(model, data, report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert page.eval_on_selector_all(
        ".matrix th span",
        "all => all.every(s => getComputedStyle(s).rotate == 'none' && s.scrollHeight <= s.clientHeight + 4"
        " && s.scrollWidth <= s.clientWidth + 4)",
    )
    lines = page.locator("td:text-is('sunflowers'), th span:text-is('sunflowers')").evaluate_all(
        "all => all.map(cell => { const range = new Range(); range.selectNodeContents(cell);"
        " return range.getClientRects().length })"
    )
    assert set(lines) == {1}
    page.eval_on_selector("#confusion .scroll", "box => box.scrollLeft = 9999")
    assert page.eval_on_selector("#confusion .scroll", "box => box.scrollLeft") > 100
    assert page.locator(".matrix th[scope=row]").first.bounding_box()["x"] > 0
    red = model.classes.index("red")
    page.click(f"[data-opens=cell-{red}-{red}]")
    assert page.locator("dialog[open] figure, dialog[open] li").count() == metrics["confusion"][red][red] > 12


def test_heat_shows_on_a_yellow_picture():
    heat = np.zeros((32, 32), np.float32)
    heat[:16] = 1
    pixels = np.asarray(overlay_heat(Image.new("RGB", (32, 32), "yellow"), heat), int)
    assert np.ptp(pixels[-1, 0]) == 0 and np.abs(pixels[0, 0] - pixels[-1, 0]).sum() > 150


def test_every_name_finds_its_file(run, colours, tmp_path, page):
    for number, file in enumerate(sorted((colours / "red").iterdir())):
        (folder := tmp_path / "data" / ("blue" if number else "red") / "2024" / str(number)).mkdir(parents=True)
        shutil.copy(file, folder / "IMG.png")
    sightsmith.evaluate(run, tmp_path / "data", report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    names = page.locator("#mistakes small, dialog small, dialog li").all_text_contents()
    assert len(set(names)) == 20 and all((tmp_path / "data" / name).is_file() for name in names)


def test_the_report_has_what_train_does_not_print(colours, timm_model, tmp_path, cli, page):
    flags = ("--model", timm_model["model"], "--weights", timm_model["weights"], "--size", 32, "--tune", "head")
    printed = cli("train", colours, "--out", tmp_path / "run", *flags)[1]
    assert printed.count("accuracy") == 1 and "on 60 pictures" in printed

    page.goto((tmp_path / "run/report.html").as_uri())
    text = page.inner_text("#method")
    assert "linear probe" in text and str(timm_model["weights"].parent) not in text
    rows = [row.split("\t")[2:] for row in page.locator("#method tbody tr").all_inner_texts()]
    assert rows == [["12 pictures", "the top level"], ["60 pictures", "held_out"]]
