"""The page of an exported folder, in a real browser and on a plain static host, against `predict`."""

import base64
import io
import json
import re
import shutil
import subprocess
import tarfile
import tempfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import imagecodecs
import numpy as np
import onnx
import pytest
from helpers import ROOT, faint_texts, part, saved_as, texture, write_pictures
from PIL import Image, ImageCms
from tiled import CASES, REGION, spotted

import sightsmith
from sightsmith.exporting.browser_page import LIBRARY, LIBRARY_FILES, LIBRARY_URL, integrity_hash
from sightsmith.exporting.folder import write_folder
from sightsmith.exporting.graph.assembly import assemble_graph
from sightsmith.images.decoding import MAX_PIXELS, decode
from sightsmith.images.orientation import ORIENTATION_TAG
from sightsmith.model.evidence import examine
from sightsmith.serving.wording import answer_words
from sightsmith.tasks import TASKS

slow = pytest.mark.slow

# The library hands the model's input to its worker, so a test can see the very pixels that the model gets.
WATCH_PIXELS = """
const post = Worker.prototype.postMessage;
Worker.prototype.postMessage = function (message, transfer) {
  if (message.type === "run") window.given = message.in.inputs[0].map((part) => part.slice());
  post.call(this, message, transfer);
};
"""


@pytest.fixture(scope="session")
def library():
    """A folder with the library's files. They are fetched with npm once, and kept."""
    folder = ROOT / "build" / LIBRARY
    if all((folder / name).exists() for name in LIBRARY_FILES):
        return folder
    npm = shutil.which("npm")
    if not npm:
        pytest.skip(f"npm is needed to fetch {LIBRARY}")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        packed = subprocess.run([npm, "pack", "--fetch-retries=0", LIBRARY], cwd=scratch, capture_output=True)
        if packed.returncode:
            pytest.skip(f"npm could not fetch {LIBRARY}: {packed.stderr.decode(errors='replace')[:200]}")
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
            for name in LIBRARY_FILES:
                Path(scratch, name).write_bytes(archive.extractfile(f"package/dist/{name}").read())
                Path(scratch, name).replace(folder / name)
    return folder


class Visitor:
    """Someone who opens an exported folder on a static host. The CDN's address is answered from the npm copy."""

    def __init__(self, page, host):
        self.page = page
        self.host = host
        self.address = f"{host}/my%20models/%C3%A9/"
        self.requests = []
        page.context.on("request", lambda request: self.requests.append(request))
        page.route(f"{LIBRARY_URL}*", self._answer_as_cdn)
        page.set_default_timeout(120_000)

    def _answer_as_cdn(self, route):
        """Redirect to the host's copy, since passing the bytes through Playwright would take seconds."""
        copy = route.request.url.replace(LIBRARY_URL, f"{self.host}/cdn/")
        route.fulfill(status=307, headers={"Location": copy, "Access-Control-Allow-Origin": "*"})

    def open(self):
        """Open the page, and return the problem that it tells of, if any."""
        self.page.goto(self.address)
        return self._wait()

    def give(self, file):
        """Choose a photo, and return the problem that the page tells of, if any."""
        self.page.set_input_files("#file", file)
        return self._wait()

    def _wait(self):
        self.page.wait_for_selector("#controls:enabled, #controls:disabled ~ #problem:not([hidden])")
        return self.text("problem")

    def text(self, name):
        return self.page.text_content(f"#{name}")

    def pixels(self):
        shape, content = self.page.evaluate("[given[1], given[2].toBase64()]")
        return np.frombuffer(base64.b64decode(content), np.uint8).reshape(shape[1:])

    def canvas(self, name):
        url = self.page.evaluate("name => document.getElementById(name).toDataURL()", name)
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB"), int)

    def check_answer(self, model, file):
        """Check that the page gives `predict`'s numbers for a photo, in the words of the server's page."""
        assert self.give(file) == ""
        [expected] = sightsmith.predict(model, [file], top=100)
        outputs = json.loads(self.text("outputs"))
        for guess in expected.top:
            probability = outputs["probabilities"][model.classes.index(guess.label)]
            assert probability == pytest.approx(guess.probability, abs=0.002)
        if expected.value is not None:
            found = [*outputs["value"], *outputs["interval"]]
            assert found == pytest.approx([expected.value, *expected.interval], abs=0.002, rel=0)
        assert outputs.get("box") == (expected.box and list(expected.box))

        words = answer_words(model, expected)
        assert (self.text("heading"), self.text("marks")) == (words["heading"], " ".join(words["notes"]))
        assert self.text("detail") in words["summary"] and bool(self.text("detail")) == (expected.value is not None)
        rows = [bar["name"] + bar["text"] + bar["limit_text"] for bar in words["bars"]]
        assert sorted(self.page.locator("#bars tr").all_text_contents()) == sorted(rows)  # Ties may swap.
        assert self.page.locator("#bars .chosen").count() == len(expected.labels or ())
        caption = words["heat_caption"] if self.page.is_visible("#heat") else "This model gives no heat map."
        is_tied = bool(expected.top) and expected.probability < 1e-6  # The file rounds all such probabilities to 0.
        assert is_tied or self.text("caption").startswith(caption)
        return expected


class Host(SimpleHTTPRequestHandler):
    """A static host. Only its stand-in for the CDN has a special header."""

    def end_headers(self):
        if self.path.startswith("/cdn/"):
            self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "site/my models/é"


@pytest.fixture
def visitor(page, library, tmp_path):
    shutil.copytree(library, tmp_path / "site/cdn")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Host, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield Visitor(page, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.fixture
def model(run, exported, folder):
    """The model of the `colours`, whose exported file is put into the folder."""
    model = sightsmith.load(run, device="cpu", precision="fp32")
    write_folder(folder, exported.read_bytes(), model, fixed_size=False, int8=False)
    return model


def export_changed(run, folder, **settings):
    """Export a run without checks, with other settings of its preprocessing. Return the model."""
    model = sightsmith.load(run, device="cpu", precision="fp32")
    model.set_config(replace(model.config, preprocessing=replace(model.config.preprocessing, **settings)))
    trunk = model.config.program(model.network, positions=True).cached_graph(simplified=True)
    write_folder(folder, assemble_graph(model, trunk), model, fixed_size=False, int8=False)
    return model


def turned(orientation):
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = orientation
    return exif


def assert_card_explains_every_output(folder):
    names = [output.name for output in onnx.load(folder / "model.onnx").graph.output]
    card = (folder / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `(\w+)` \| \w+, N[^|]* \| [^|]{10,} \|$", card, re.MULTILINE) == names
    assert ("\n| 2 | the " in card) == ("reason" in names)


def test_the_pinned_hashes_are_those_of_the_npm_package(library):
    assert {name: integrity_hash((library / name).read_bytes()) for name in LIBRARY_FILES} == LIBRARY_FILES


def test_a_sideways_photo_gets_predicts_answer_and_stays_on_the_device(visitor, model, folder, colours, tmp_path):
    visitor.page.add_init_script(WATCH_PIXELS)
    assert visitor.open() == ""
    local = {visitor.address + name for name in ("", "model.onnx", *LIBRARY_FILES)}
    fetched = {(request.method, request.url) for request in visitor.requests if not request.url.startswith("blob:")}
    from_cdn = {start + name for start in (LIBRARY_URL, f"{visitor.host}/cdn/") for name in LIBRARY_FILES}
    assert fetched == {("GET", url) for url in local | from_cdn}
    visitor.requests.clear()

    sideways = saved_as(texture(0).resize((301, 100)), tmp_path / "sideways.jpg", exif=turned(6))
    assert visitor.check_answer(model, sideways).unknown
    assert visitor.pixels().shape == (101, 34, 3)  # It is upright, and has been shrunk to a third.
    assert np.array_equal(visitor.pixels(), model.config.preprocessing.read(sideways))
    assert visitor.check_answer(model, colours / "red/red00.png").label == "red"

    assert "TIFF" in visitor.give(saved_as(texture(0), tmp_path / "scan.tif"))
    assert not visitor.page.is_visible("#answer")
    assert visitor.requests == []
    assert_card_explains_every_output(folder)


def test_a_page_that_is_opened_as_a_file_says_how_to_serve_it(page, model, folder):
    page.goto((folder / "index.html").as_uri())
    assert "python -m http.server" in page.text_content("#problem:not([hidden])")
    assert page.is_disabled("#choose")


MIXED = ["", "r", "g", "b", "rg", "rb", "gb", "rgb"]
NAMES = {"r": "</script><img src=x onerror=alert(1)>", "g": "薔薇 $& {label} `${1}`", "b": "__proto__" + "o" * 60}
# For each task: the marks on its parts, their label, and the options that ask for it.
TASK_DATA = {
    "single-label": (["r", "g", "b"], NAMES.get, {"max_error": 0.3}),
    "multi-label": (MIXED, lambda marks: ";".join(map(NAMES.get, marks)), {"max_error": 0.3}),
    "regression": (MIXED, lambda marks: f"{1_700_000_004 + 3 * len(marks)} g", {"numeric": True}),
    "normal-only": (["", "", "", "rg"], lambda marks: "marked" if marks else "good", {"normal": "good"}),
}


@slow
@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_every_task(visitor, folder, timm_model, tmp_path, task):
    kinds, label, options = TASK_DATA[task.name]
    lines = ["path,label"]
    for number in range(48):
        marks = kinds[number % len(kinds)]
        saved_as(part(number, marks), tmp_path / f"data/{number}.png")
        lines.append(f"{number}.png,{label(marks)}")
    (tmp_path / "data/labels.csv").write_text("\n".join(lines), encoding="utf-8")
    model = sightsmith.train(tmp_path / "data/labels.csv", tmp_path / "run", **timm_model | {"size": 64}, **options)
    sightsmith.export(tmp_path / "run", f"{folder}/")
    assert model.task.name == task.name
    assert_card_explains_every_output(folder)

    assert visitor.open() == ""
    files = [saved_as(part(100 + seed, marks), tmp_path / f"{seed}.png") for seed, marks in enumerate(kinds)]
    files.append(saved_as(part(200, kinds[-1]).rotate(90), tmp_path / "sideways.jpg", exif=turned(6), quality=98))
    answers = [visitor.check_answer(model, file) for file in files]
    assert len({answer.label or answer.value for answer in answers}) > 1
    strange = visitor.check_answer(model, saved_as(texture(5), tmp_path / "strange.png"))
    assert strange.unknown or strange.label == "anomalous"
    assert strange.needs_review or "max_error" not in options
    for scheme in ("light", "dark"):
        visitor.page.emulate_media(color_scheme=scheme)
        assert faint_texts(visitor.page) == []


@slow
@pytest.mark.parametrize("case", CASES)
def test_tiles(visitor, folder, tiled, tmp_path, case):
    model = export_changed(tiled.run(case), folder)
    assert_card_explains_every_output(folder)
    assert visitor.open() == ""
    picture, _ = spotted(["red"], np.random.default_rng(3))
    visitor.check_answer(model, saved_as(spotted([], np.random.default_rng(4))[0], tmp_path / "plain.png"))
    sideways = saved_as(picture.rotate(90, expand=True), tmp_path / "sideways.png", exif=turned(6))
    left, top, right, bottom = visitor.check_answer(model, sideways).box

    # The yellowest point is the hottest, and lies at the box.
    heat = visitor.canvas("heat")
    yellowness = np.minimum(heat[..., 0], heat[..., 1]) - heat[..., 2]
    y, x = np.array(np.unravel_index(yellowness.argmax(), yellowness.shape)) * picture.width / heat.shape[1]
    assert left - 8 < x < right + 8 and top - 8 < y < bottom + 8
    problem = visitor.give(saved_as(texture(0, 60), tmp_path / "small.png"))
    assert "region 20,10,130,90 does not lie within this picture of 60×60" in problem


@slow
def test_too_many_tiles(visitor, folder, tiled, tmp_path):
    export_changed(tiled.run("classes"), folder, region=None)
    assert visitor.open() == ""
    assert "2916 tiles, and the limit is 2000" in visitor.give(saved_as(texture(0, 1500), tmp_path / "large.jpg"))


@slow
@pytest.mark.parametrize(
    "settings",
    [
        {"fit": "crop", "crop_fraction": 0.8},
        {"fit": "squash", "crop_fraction": 0.5},
        {"fit": "pad", "crop_fraction": 0.6},
        {"fit": "crop", "region": ",".join(map(str, REGION))},
        {"fit": "pad", "region": "50%,10.5%,100%,90%"},
    ],
    ids=str,
)
def test_the_heat_lies_where_the_model_has_looked(visitor, folder, run, tmp_path, settings):
    model = export_changed(run, folder, **settings)
    assert visitor.open() == ""
    file = saved_as(texture(1).resize((240, 160)), tmp_path / "wide.png")
    visitor.check_answer(model, file)
    seen = np.clip(examine(model, file, MAX_PIXELS).evidence(0).seen, 0, 1)
    expected = seen * [720, 480, 720, 480]
    if settings["fit"] == "pad" and "region" not in settings:  # These shares are of the padded square.
        expected = seen * 720 - [0, 120, 0, 120]

    def extent(mask):
        rows, columns = np.nonzero(mask)
        return np.array([columns.min(), rows.min(), columns.max(), rows.max()])

    assert extent(visitor.canvas("picture").min(2) > 250) == pytest.approx(expected, abs=25)
    coloured = extent(np.ptp(visitor.canvas("heat"), axis=2) > 20)
    assert (coloured[:2] > expected[:2] - 25).all() and (coloured[2:] < expected[2:] + 25).all()


def awkward_pictures(folder):
    """Yield files that a browser would read in its own way, each with the levels by which its pixels may differ."""
    photo = texture(2).resize((60, 530))  # It is too narrow to be shrunk, and higher than one of the page's strips.
    for extension in ("jpg", "png", "webp"):
        for orientation in range(1, 10):
            yield saved_as(photo, folder / f"{orientation}.{extension}", exif=turned(orientation)), 0
    yield saved_as(photo, folder / "xmp.jpg", xmp=b'<x:xmpmeta><a tiff:Orientation="8"/></x:xmpmeta>'), 0
    yield saved_as(photo, folder / "damaged-exif.jpg", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f"), 0
    yield saved_as(photo, folder / "turned.avif", exif=turned(6), subsampling="4:4:4"), 2

    # In this profile, red and blue have changed places.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    for extension in ("jpg", "png", "webp"):
        yield saved_as(photo, folder / f"profile.{extension}", icc_profile=profile), 0

    veiled = photo.copy()
    veiled.putalpha(Image.linear_gradient("L").resize(photo.size))
    yield saved_as(veiled, folder / "veiled.png"), 1
    yield saved_as(veiled, folder / "veiled.webp"), 1
    yield saved_as(photo.convert("P"), folder / "keyed.gif", transparency=photo.convert("P").getpixel((0, 0))), 0
    yield saved_as(photo.convert("L"), folder / "grey.jpg"), 0
    yield saved_as(photo.convert("CMYK"), folder / "cmyk.jpg"), 1
    yield saved_as(photo, folder / "progressive.jpg", progressive=True), 0
    yield saved_as(photo, folder / "plain.bmp"), 0
    yield saved_as(Image.fromarray(np.asarray(photo.convert("L"), np.uint16) * 250), folder / "16-bits.png"), 1


@slow
def test_the_model_gets_the_pixels_that_predict_gives_it(visitor, model, tmp_path):
    visitor.page.add_init_script(WATCH_PIXELS)
    assert visitor.open() == ""
    wrong = {}
    for file, tolerance in awkward_pictures(tmp_path):
        assert visitor.give(file) == ""
        found, expected = visitor.pixels().astype(int), np.asarray(decode(file))
        difference = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
        if difference > tolerance:
            wrong[file.name] = difference
    assert wrong == {}


@slow
def test_a_large_photo(visitor, model, tmp_path):
    visitor.page.add_init_script(WATCH_PIXELS)
    assert visitor.open() == ""
    for size in ((67, 700), (1001, 333), (8064, 6047)):
        file = saved_as(texture(3).resize(size), tmp_path / "large.jpg", exif=turned(8))
        visitor.check_answer(model, file)
        assert np.array_equal(visitor.pixels(), model.config.preprocessing.read(file))
    assert "over 100,000,000 pixels" in visitor.give(saved_as(Image.new("1", (10_001, 10_000)), tmp_path / "huge.png"))


@slow
def test_files_that_cannot_be_read(visitor, model, colours, tmp_path):
    assert visitor.open() == ""
    jpeg = saved_as(texture(0), tmp_path / "whole.jpg").read_bytes()
    png = saved_as(texture(0), tmp_path / "whole.png").read_bytes()
    contents = {
        "empty.jpg": (b"", "damaged"),
        "<b>notes.txt": (b"hello", "no picture"),
        "cut.jpg": (jpeg[: len(jpeg) // 2], "damaged"),
        "cut.png": (png[: len(png) // 2], "damaged"),
        "drawing.svg": (b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>', "no picture"),
        "phone.jpg": (saved_as(texture(0), tmp_path / "phone.heic").read_bytes(), "HEIC"),
    }
    for name, (content, cause) in contents.items():
        problem = visitor.give({"name": name, "mimeType": "image/jpeg", "buffer": content})
        assert name in problem and cause in problem
    visitor.check_answer(model, colours / "green/green00.png")


@slow
def test_a_model_of_high_bit_depth_takes_only_8_bit_copies(visitor, folder, run, colours, tmp_path):
    model = export_changed(run, folder, levels=(1000.0, 3000.0))
    assert visitor.open() == ""
    assert "1000 has become black and 3000 white" in visitor.page.text_content("main")
    for shape in ((16, 16), (16, 16, 3)):
        (tmp_path / "raw.png").write_bytes(imagecodecs.png_encode(np.full(shape, 2000, np.uint16)))
        assert "16 bits" in visitor.give(tmp_path / "raw.png")
    visitor.check_answer(model, colours / "green/green00.png")


@slow
def test_a_file_of_fixed_size_is_refused(page, run, folder):
    sightsmith.export(run, f"{folder}/", fixed_size=True)
    page.goto((folder / "index.html").as_uri())
    assert "without --fixed-size" in page.text_content("#problem")
    assert_card_explains_every_output(folder)


@slow
def test_an_int8_file(visitor, folder, run, colours, tmp_path):
    sightsmith.export(run, f"{folder}/", int8=True, data=write_pictures(tmp_path / "new", seed=1), max_loss=50)
    assert "computes in INT8" in (folder / "README.md").read_text(encoding="utf-8")
    assert visitor.open() == ""
    assert visitor.give(colours / "blue/blue00.png") == ""
    [expected] = sightsmith.predict(folder / "model.onnx", [colours / "blue/blue00.png"])
    assert max(json.loads(visitor.text("outputs"))["probabilities"]) == pytest.approx(expected.probability, abs=0.02)


@slow
def test_a_model_from_names_says_that_it_is_unmeasured(visitor, folder, zero_shot_run, colours):
    model = export_changed(zero_shot_run, folder)
    assert visitor.open() == ""
    assert "its accuracy is unknown" in visitor.page.text_content("main")
    visitor.check_answer(model, colours / "red/red00.png")


@slow
def test_the_cards_commands_make_the_page_work_offline(visitor, model, folder, colours):
    visitor.page.route(f"{LIBRARY_URL}*", lambda route: route.abort())
    assert "put a copy beside this page" in visitor.open()
    commands = re.findall(r"^    ((?:npm|tar) .*)", (folder / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    subprocess.run(" && ".join(commands), shell=True, cwd=folder, check=True)
    visitor.requests.clear()
    assert visitor.open() == ""
    visitor.check_answer(model, colours / "red/red00.png")
    assert not any(request.url.startswith(LIBRARY_URL) for request in visitor.requests)


@slow
@pytest.mark.parametrize("name", [*LIBRARY_FILES, "model.onnx"])
def test_an_altered_file_is_refused(visitor, model, folder, tmp_path, name):
    file = (tmp_path / "site/cdn" if name in LIBRARY_FILES else folder) / name
    file.write_bytes(file.read_bytes() + b"\n")
    assert f"{name} could not be fetched, or" in visitor.open()
    assert visitor.page.is_disabled("#choose")


@slow
def test_a_browser_that_scrambles_canvases_gets_no_answer(visitor, model, colours):
    scramble = "(x, y, width, height) => new ImageData(width, height)"
    visitor.page.add_init_script(f"CanvasRenderingContext2D.prototype.getImageData = {scramble}")
    assert visitor.open() == ""
    assert "privacy settings" in visitor.give(colours / "red/red00.png")


@slow
def test_a_webcam_and_a_phones_camera(visitor, model, colours):
    page = visitor.page
    assert visitor.open() == ""
    page.evaluate("() => { navigator.mediaDevices.getUserMedia = () => Promise.reject(new Error()) }")
    page.click("#take")
    assert "No camera" in page.text_content("#problem:not([hidden])")

    page.evaluate("""() => {
        const context = document.createElement("canvas").getContext("2d");
        setInterval(() => Object.assign(context, { fillStyle: "rgb(200 40 40)" }).fillRect(0, 0, 300, 150), 20);
        window.stream = context.canvas.captureStream();
        navigator.mediaDevices.getUserMedia = async () => stream;
    }""")
    page.click("#take")
    page.evaluate("new Promise((shown) => document.getElementById('webcam').requestVideoFrameCallback(shown))")
    page.click("#take")
    assert page.text_content("#answer:not([hidden]) td") == "red"
    assert not page.evaluate("stream.active")

    page.evaluate("() => { window.matchMedia = (query) => ({ matches: query === '(pointer: coarse)' }) }")
    with page.expect_file_chooser() as chooser:
        page.click("#take")
    assert chooser.value.element.get_attribute("capture") == "environment"
    chooser.value.set_files(colours / "blue/blue00.png")
    page.wait_for_selector("#answer:not([hidden]) tr:first-child :text('blue')")
