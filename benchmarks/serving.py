"""Measure an exported model: how soon it first answers, and the speed and memory of its server.

    python benchmarks/serving.py DATA WORK [MEASUREMENT...]

DATA holds flowers/train. The server listens on loopback and shares its cores with the clients. Its memory is read from
/proc, so this needs Linux. Each result is printed as a line of JSON.

- first_answer: the seconds of a whole process that predicts one photo, beside timm's.
- huge_pictures: the server's megabytes `before` and at its `peak`, when eight huge pictures come at once.
- throughput: the server's seconds for a picture beside offline `predict`, and its memory after each round.
"""

import http.client
import io
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import main, print_comparison, print_json, run_python, run_sightsmith, time_in_turn
from PIL import Image

import sightsmith
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.weights.public import locate_weights
from sightsmith.support.machine import keep_freed_memory

CLIENTS = 16
ROUNDS = 4
REQUESTS_PER_ROUND = 2500
NETWORK = "mobilenetv3_large_100.ra_in1k"  # The network is small, so that the server's own costs show.

# A request is a multipart form with one file, whose content goes between these two parts.
FORM_START = b'--b0undary\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'
FORM_END = b"\r\n--b0undary--\r\n"
HEADERS = {"Content-Type": "multipart/form-data; boundary=b0undary"}

# This predicts one photo with timm. Its arguments are the file of weights and the photo.
TIMM_SCRIPT = f"""
import sys, timm, torch, PIL.Image
model = timm.create_model("{NETWORK}", checkpoint_path=sys.argv[1]).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.inference_mode():
    print(model(prepare(PIL.Image.open(sys.argv[2]).convert("RGB"))[None]).argmax())
"""


@dataclass(frozen=True)
class RunningServer:
    """A `sightsmith serve` process that this script has started."""

    pid: int
    port: int

    def send_at_once(self, bodies_by_client: Sequence[Sequence[bytes]]) -> int:
        """Post each list of request bodies from a thread of its own, and return the number of failed requests."""
        with ThreadPoolExecutor(len(bodies_by_client)) as pool:
            return sum(pool.map(self._send_in_turn, bodies_by_client))

    def _send_in_turn(self, bodies: Sequence[bytes]) -> int:
        """Post the bodies one after another on one connection, and return the number that got no label."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        errors = 0
        for body in bodies:
            connection.request("POST", "/predict", body, HEADERS)
            response = connection.getresponse()
            content = response.read()
            if response.status != 200 or b'"label"' not in content:
                errors += 1
        return errors

    def memory_mb(self) -> int:
        return self._read_status_mb("VmRSS")

    def peak_memory_mb(self) -> int:
        return self._read_status_mb("VmHWM")

    def _read_status_mb(self, key: str) -> int:
        """Return one line of the process's status in /proc, in megabytes."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        [kilobytes] = re.findall(rf"{key}:\s*(\d+)", status)
        return int(kilobytes) // 1024


@contextmanager
def serve(model_file: str) -> Iterator[RunningServer]:
    """Start a server on a free port, and stop it on leaving the context."""
    command = [sys.executable, "-m", "sightsmith", "serve", model_file, "--port", "0"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE)
    try:
        yield RunningServer(process.pid, wait_for_port(process))
    finally:
        process.terminate()


def wait_for_port(process: subprocess.Popen[bytes]) -> int:
    """Read a server's messages until one gives its address, and return the port in that."""
    assert process.stderr
    for line in process.stderr:
        if address := re.search(rb"127\.0\.0\.1:(\d+)", line):
            return int(address[1])
    sys.exit("The server ended before it gave its address.")


def export_model(data: Path) -> str:
    """Train and export a model of the flowers unless WORK has it already, and return the name of its file."""
    model_file = "mobilenet.onnx"
    if not Path(model_file).exists():
        model = sightsmith.train(data / "flowers/train", "run", model=f"timm:{NETWORK}", overwrite=True)
        sightsmith.export(model, model_file)
    return model_file


def time_first_answer(data: Path) -> None:
    """Time whole processes that predict one photo, with the weights on disk already."""
    photo = min((data / "flowers/train").glob("*/*"))
    model_file = export_model(data)
    timm_weights = locate_weights("auto", find_spec(f"timm:{NETWORK}"))
    contenders = {
        "timm": partial(run_python, "-c", TIMM_SCRIPT, timm_weights, photo),
        "ours": partial(run_sightsmith, "predict", model_file, photo),
    }
    time_in_turn("the first answer", contenders, rounds=3)


def send_huge_pictures(data: Path) -> None:
    """Print the server's memory before and while eight clients each send it a huge picture."""
    png = io.BytesIO()
    Image.new("RGBA", (9900, 9900)).save(png, "PNG", compress_level=1)
    body = FORM_START + png.getvalue() + FORM_END

    with serve(export_model(data)) as server:
        memory_before = server.memory_mb()
        errors = server.send_at_once([[body]] * 8)
        peak = server.peak_memory_mb()
    print_json(name="eight PNGs of 98 megapixels at once", errors=errors, before=memory_before, peak=peak)


def measure_throughput(data: Path) -> None:
    """Time offline `predict` and the server in turn, and print the comparison and the server's memory."""
    keep_freed_memory()
    files = sorted((data / "flowers/train").glob("*/*"))
    distinct_bodies = [FORM_START + file.read_bytes() + FORM_END for file in files]
    bodies = [distinct_bodies[number % len(files)] for number in range(REQUESTS_PER_ROUND)]
    bodies_by_client = [bodies[client::CLIENTS] for client in range(CLIENTS)]

    # The offline model is loaded and warmed up beforehand, as the server's is.
    model_file = export_model(data)
    model = sightsmith.load(model_file)
    model.predict(files[:64])

    offline_seconds = []
    served_seconds = []
    megabytes = []
    errors = 0
    with serve(model_file) as server:
        for _ in range(ROUNDS):
            started = time.perf_counter()
            count = len(list(sightsmith.predict(model, files)))
            offline_seconds.append((time.perf_counter() - started) / count)

            started = time.perf_counter()
            errors += server.send_at_once(bodies_by_client)
            served_seconds.append((time.perf_counter() - started) / REQUESTS_PER_ROUND)
            megabytes.append(server.memory_mb())

    print_comparison("a picture", {"offline": offline_seconds, "served": served_seconds})
    print_json(name="server", requests=ROUNDS * REQUESTS_PER_ROUND, errors=errors, megabytes_after_each_round=megabytes)


if __name__ == "__main__":
    measurements = {
        "first_answer": time_first_answer,
        "huge_pictures": send_huge_pictures,
        "throughput": measure_throughput,
    }
    main(measurements, __doc__)
