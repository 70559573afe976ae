"""The server on loopback beside offline `predict`, with the clients on the same cores (Linux).

    python benchmarks/serving.py DATA WORK [GROUP...]
DATA holds flowers/train. It also measures how soon the first answer comes, and the memory that huge pictures take.
"""

import http.client
import io
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import compare, emit, main, python, race
from PIL import Image

import sightsmith
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.weights.public import locate_weights
from sightsmith.support.machine import keep_freed_memory

CLIENTS, ROUNDS, REQUESTS = 16, 4, 2500
HEAD = b'--b0undary\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'
TAIL = b"\r\n--b0undary--\r\n"
NETWORK, FILE = "mobilenetv3_large_100.ra_in1k", "mobilenet.onnx"
PEER = f"""
import sys, timm, torch, PIL.Image
model = timm.create_model("{NETWORK}", checkpoint_path=sys.argv[1]).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.inference_mode():
    print(model(prepare(PIL.Image.open(sys.argv[2]).convert("RGB"))[None]).argmax())
"""
HEADERS = {"Content-Type": "multipart/form-data; boundary=b0undary"}


def client(port, bodies):
    """Gives its number of errors."""
    connection, errors = http.client.HTTPConnection("127.0.0.1", port), 0
    for body in bodies:
        connection.request("POST", "/predict", body, HEADERS)
        response = connection.getresponse()
        errors += b'"label"' not in response.read() or response.status != 200
    return errors


def exported(data):
    """A small network, so that the server's own costs show."""
    if not Path(FILE).exists():
        model = sightsmith.train(data / "flowers/train", "run", model=f"timm:{NETWORK}", overwrite=True)
        sightsmith.export(model, FILE)
    return FILE


@contextmanager
def server(file):
    """Gives its port, and a function for a line of its /proc status in megabytes."""
    process = subprocess.Popen([sys.executable, "-m", "sightsmith", "serve", file, "--port", "0"], stderr=-1)
    try:
        port = int(next(m for line in process.stderr if (m := re.search(rb"127\.0\.0\.1:(\d+)", line)))[1])
        yield (
            port,
            lambda key: int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024,
        )
    finally:
        process.terminate()


def first_answer(data):
    """Whole processes, with the weights on disk."""
    photo, file = min((data / "flowers/train").glob("*/*")), exported(data)
    peer = partial(python, "-c", PEER, locate_weights("auto", find_spec(f"timm:{NETWORK}")), photo)
    race("the first answer", {"timm": peer, "ours": partial(python, "-m", "sightsmith", "predict", file, photo)}, 3)


def huge_pictures(data):
    Image.new("RGBA", (9900, 9900)).save(content := io.BytesIO(), "PNG", compress_level=1)
    with server(exported(data)) as (port, megabytes), ThreadPoolExecutor(8) as pool:
        before = megabytes("VmRSS")
        errors = sum(pool.map(client, [port] * 8, [[HEAD + content.getvalue() + TAIL]] * 8))
        emit(name="eight PNGs of 98 megapixels at once", errors=errors, before=before, peak=megabytes("VmHWM"))


def throughput(data):
    """Offline `predict` is timed with its model loaded and its engine ready, as the server is."""
    keep_freed_memory()
    files = sorted((data / "flowers/train").glob("*/*"))
    bodies = [HEAD + file.read_bytes() + TAIL for file in files]
    shares = [[bodies[n % len(bodies)] for n in range(first, REQUESTS, CLIENTS)] for first in range(CLIENTS)]
    model = sightsmith.load(exported(data))
    model.predict(files[:64])
    with server(FILE) as (port, megabytes):
        seconds, errors, memory = {"offline": [], "served": []}, 0, []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            count = len(list(sightsmith.predict(model, files)))
            seconds["offline"].append((time.perf_counter() - began) / count)
            began = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as pool:
                errors += sum(pool.map(client, [port] * CLIENTS, shares))
            seconds["served"].append((time.perf_counter() - began) / REQUESTS)
            memory.append(megabytes("VmRSS"))
    compare("a picture", seconds)
    emit(name="server", requests=ROUNDS * REQUESTS, errors=errors, megabytes_after_each_round=memory)


if __name__ == "__main__":
    main((first_answer, huge_pictures, throughput), __doc__)
