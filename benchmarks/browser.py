"""Time the page of an exported folder in Chromium, beside the same file in Python's ONNX Runtime.

    python benchmarks/browser.py DATA WORK [MEASUREMENT...]

DATA holds flowers/train. It needs Chromium, and npm to fetch onnxruntime-web. The page is served from
this machine, so no time for a download is counted. Each result is printed as a line of JSON.

- models: trains the default model and a small student, unless WORK has their runs, and exports both anew. They learn
  briefly from a few photos, since their speed does not depend on what they know.
- answers: for each, the seconds until the page is `ready`, for its `first_answer`, and then from a photo's file to its
  answer, for a small photo and one of 12 megapixels. The page and Python have one thread. It needs `models` first.
"""

import json
import shutil
import subprocess
import tarfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from harness import main, print_json, time_in_turn
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import sightsmith
from sightsmith.exporting.browser_page import LIBRARY, LIBRARY_FILES
from sightsmith.model.engines.runtimes import import_onnxruntime

ROUNDS = 7
PHOTOS_PER_CLASS = 20
# The default network is named, since for so few photos `train` might choose a larger one.
OPTIONS_BY_RUN = {
    "default": {"model": "timm:vit_small_patch14_dinov2.lvd142m", "size": 224},
    "student": {"model": "timm:mobilenetv3_large_100.ra_in1k", "size": 224, "epochs": 2, "teacher": "default"},
}
PHOTO_SIZES = {"small": (640, 480), "12 megapixels": (4000, 3000)}

# This waits until the page takes a photo again. Playwright's own waiting looks too seldom to time anything.
UNTIL_READY = """async () => {
    const [controls, problem] = ["controls", "problem"].map((id) => document.getElementById(id));
    while (controls.disabled && problem.hidden) await new Promise((wake) => setTimeout(wake, 5));
    if (!problem.hidden) throw new Error(problem.textContent);
}"""


def export_models(data: Path) -> None:
    """Export the default model and its student to site/, each with a copy of the library beside its page."""
    for class_folder in (data / "flowers/train").iterdir():
        Path("photos", class_folder.name).mkdir(parents=True, exist_ok=True)
        for file in sorted(class_folder.iterdir())[:PHOTOS_PER_CLASS]:
            shutil.copy(file, Path("photos", class_folder.name))

    archive_name = LIBRARY.replace("@", "-") + ".tgz"
    if not Path(archive_name).exists():
        subprocess.run(["npm", "pack", "--silent", LIBRARY], check=True, stdout=subprocess.DEVNULL)

    for run, options in OPTIONS_BY_RUN.items():
        if not Path(run, "report.html").exists():
            sightsmith.train("photos", run, **options)
        result = sightsmith.export(run, f"site/{run}/", overwrite=True)
        with tarfile.open(archive_name) as archive:
            for name in LIBRARY_FILES:
                archive.extract(
                    archive.getmember(f"package/dist/{name}").replace(name=name), f"site/{run}", filter="data"
                )
        print_json(run=run, megabytes=round(Path(result["file"]).stat().st_size / 1e6, 1))


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def time_answers(data: Path) -> None:
    """Open each model's page in a new browser, and time it."""
    flower = Image.open(min((data / "flowers/train").glob("*/*.jpg")))
    for name, size in PHOTO_SIZES.items():
        flower.resize(size).save(f"{name}.jpg", quality=90)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory="site"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as playwright:
        for run in OPTIONS_BY_RUN:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(f"http://127.0.0.1:{server.server_port}/{run}/")
            page.evaluate(UNTIL_READY)
            print_json(
                run=run, chromium=browser.version, library=LIBRARY, ready=round(time.perf_counter() - started, 2)
            )
            compare_with_python(run, page)
            browser.close()
    server.shutdown()


def compare_with_python(run: str, page: Page) -> None:
    """Time both on each photo, decoding included, and print the largest difference between their probabilities."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"site/{run}/model.onnx", options)

    def in_python(file: str) -> np.ndarray:
        return session.run(None, {"pictures": np.asarray(Image.open(file))[None]})[0]

    def in_page(file: str) -> None:
        page.set_input_files("#file", file)
        page.evaluate(UNTIL_READY)

    # The first answer is the slowest, since the browser is still optimising the library's WebAssembly.
    started = time.perf_counter()
    in_page("small.jpg")
    print_json(run=run, first_answer=round(time.perf_counter() - started, 2))

    for name in PHOTO_SIZES:
        file = f"{name}.jpg"
        time_in_turn(f"{run}, {name}", {"page": partial(in_page, file), "python": partial(in_python, file)}, ROUNDS)
        probabilities = json.loads(page.text_content("#outputs") or "")["probabilities"]
        print_json(name=f"{run}, {name}", largest_difference=float(np.abs(in_python(file) - probabilities).max()))


if __name__ == "__main__":
    main({"models": export_models, "answers": time_answers}, __doc__)
