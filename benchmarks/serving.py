"""The server on loopback beside offline `predict`, with the clients on the same cores (Linux).

    python benchmarks/serving.py DATA WORK

DATA holds flowers/train. It needs the `resnet18` run of `figures.py DATA WORK transfer`.
"""

import http.client
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import compare, emit, main

import sightsmith
from sightsmith.allocator import keep_freed_memory

CLIENTS, ROUNDS, REQUESTS = 16, 4, 2500
HEAD = b'--b0undary\r\nContent-Disposition: form-data; name="file"; filename="a.jpg"\r\n\r\n'
HEADERS = {"Content-Type": "multipart/form-data; boundary=b0undary"}


def client(port, bodies):
    """Gives its number of errors."""
    connection, errors = http.client.HTTPConnection("127.0.0.1", port), 0
    for body in bodies:
        connection.request("POST", "/predict", body, HEADERS)
        response = connection.getresponse()
        errors += b'"label"' not in response.read() or response.status != 200
    return errors


def throughput(data):
    """Offline `predict` is timed with its model loaded and its engine ready, as the server is."""
    keep_freed_memory()
    files = sorted((data / "flowers/train").glob("*/*"))
    bodies = [HEAD + file.read_bytes() + b"\r\n--b0undary--\r\n" for file in files]
    shares = [[bodies[n % len(bodies)] for n in range(first, REQUESTS, CLIENTS)] for first in range(CLIENTS)]
    model = sightsmith.load("resnet18")
    model.expect(10**6)
    model.predict(files[:64])
    server = subprocess.Popen([sys.executable, "-m", "sightsmith", "serve", "resnet18", "--port", "0"], stderr=-1)
    try:
        port = int(next(m for line in server.stderr if (m := re.search(rb"127\.0\.0\.1:(\d+)", line)))[1])
        seconds, errors, memory = {"offline": [], "served": []}, 0, []
        for _ in range(ROUNDS):
            began = time.perf_counter()
            count = len(list(sightsmith.predict(model, files)))
            seconds["offline"].append((time.perf_counter() - began) / count)
            began = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as pool:
                errors += sum(pool.map(client, [port] * CLIENTS, shares))
            seconds["served"].append((time.perf_counter() - began) / REQUESTS)
            memory.append(int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) // 1024)
    finally:
        server.terminate()
    compare("a picture", seconds)
    emit(name="server", requests=ROUNDS * REQUESTS, errors=errors, megabytes_after_each_round=memory)


if __name__ == "__main__":
    main((throughput,), __doc__)
