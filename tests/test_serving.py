"""Servers of our own, on loopback."""

import io
import json
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from helpers import finish, start, write_pictures
from PIL import Image

import sightsmith
from sightsmith.serving.app import make_app
from sightsmith.serving.limits import Limits

HEAD = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
TAIL = b"\r\n--b--\r\n"
MULTIPART = "multipart/form-data; boundary=b"


@contextmanager
def serving(model, **limits):
    server = uvicorn.Server(uvicorn.Config(make_app(model, Limits(**limits)), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        pool.submit(server.run, [listener])
        try:
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True


@pytest.fixture
def model(run):
    return sightsmith.load(run, engine="eager")


@pytest.fixture
def red(colours):
    return (colours / "red/red00.png").read_bytes()


def post(client, content, **options):
    return client.post("/predict", files={"file": ("a.png", content)}, **options)


def half_sent(port, length, body=b""):
    connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    head = f"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Type: {MULTIPART}\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_the_answer_is_predicts(cli, run, model, colours, red):
    expected = json.loads(cli("predict", run, colours / "red/red00.png", "--format", "jsonl")[1])
    with serving(model) as client:
        assert post(client, red).json() == expected | {"path": "a.png"}
        assert len(post(client, red, params={"top": 1}).json()["top"]) == 1
        assert client.get("/health").json() == {"status": "ok"}
        assert client.get("/docs").status_code == 200
        assert client.get("/openapi.json").json()["paths"].keys() == {"/predict", "/explain", "/health"}


def test_refusals_name_their_cause(model, colours, red):
    Image.new("1", (2000, 2000)).save(huge := io.BytesIO(), "PNG")
    with serving(model, max_mb=0.1, max_pixels=10_000, upload_seconds=1) as client:
        chunks, headers = iter([HEAD, *[bytes(50_000)] * 4, TAIL]), {"Content-Type": MULTIPART}
        refusals = [
            (413, "--max-pixels", post(client, huge.getvalue())),
            (413, "--max-mb", post(client, bytes(200_000))),
            (413, "--max-mb", client.post("/predict", content=chunks, headers=headers)),
            (422, "not a picture", post(client, b"text")),
            (422, "empty", post(client, b"")),
            (422, "damaged", post(client, red[:100])),
            (422, "not a URL or a path", client.post("/predict", data={"file": str(colours / "red/red00.png")})),
            (422, "not a URL or a path", client.post("/predict", json={"url": str(client.base_url)})),
            (422, "several", client.post("/predict", files=[("file", ("a", red)), ("file", ("b", red))])),
            (422, "'top'", post(client, red, params={"top": 0})),
        ]
        for status, cause, response in refusals:
            assert response.status_code == status and cause in response.json()["error"]
        with half_sent(client.base_url.port, 10**12) as large, half_sent(client.base_url.port, 500, HEAD) as stalled:
            assert b" 413 " in large.recv(100) and b" 408 " in stalled.recv(100)
        assert post(client, red).status_code == 200


def test_the_token(model, red):
    with serving(model, token="s3cret") as client:
        for given, status in {"": 401, "Bearer other": 401, "Basic s3cret": 401, "bearer s3cret": 200}.items():
            assert post(client, red, headers={"Authorization": given}).status_code == status
        assert client.post("/explain", files={"file": ("a", red)}).status_code == 401
        assert client.get("/health").status_code == 200 and "s3cret" not in client.get("/").text


def test_requests_are_batched_apart_from_their_failures_and_the_queue_is_bounded(model, colours, red):
    predict, batches, busy, go = model.predict, [], threading.Event(), threading.Event()
    blue, cursed = ((colours / "blue" / name).read_bytes() for name in ("blue00.png", "blue01.png"))

    def held(contents, **options):
        batches.append(len(contents))
        busy.set()
        go.wait(30)
        if cursed in contents:
            raise MemoryError
        return predict(contents, **options)

    model.predict = held
    with serving(model, queue=5) as client, ThreadPoolExecutor(5) as pool:
        first = pool.submit(post, client, red)
        busy.wait(30)
        others = [pool.submit(post, client, content) for content in (blue, red[:100], cursed, red)]
        time.sleep(1.5)
        full = post(client, b"")
        assert client.get("/health").status_code == 200
        go.set()
        responses = [future.result() for future in [first, *others]]
    assert (full.status_code, full.headers["Retry-After"]) == (503, "1")
    assert [response.status_code for response in responses] == [200, 200, 422, 500, 200]
    assert [responses[index].json()["label"] for index in (0, 1, 4)] == ["red", "blue", "red"]
    assert batches[:2] == [1, 4]


def test_the_command_serves_an_export_and_sigterm_finishes_what_is_in_flight(run, red, tmp_path):
    sightsmith.export(run, tmp_path / "m.onnx")
    server = start("-m", "sightsmith", "serve", tmp_path / "m.onnx", "--port", 0)
    try:
        port = int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
        assert httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False, timeout=60).status_code == 200
        with half_sent(port, len(HEAD + red + TAIL), HEAD) as connection:
            time.sleep(0.5)
            server.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            connection.sendall(red + TAIL)
            assert b'"label":"red"' in connection.makefile("rb").read()
        finish(server)
    finally:
        server.kill()


def test_mistakes(cli, run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "another --port" in cli("serve", run, "--port", port)[2]
        monkeypatch.setenv("SIGHTSMITH_TOKEN", "")
        assert "SIGHTSMITH_TOKEN is empty" in cli("serve", run, "--port", port)[2]
        monkeypatch.setattr("sightsmith.errors.find_spec", lambda _: None)
        assert 'pip install "sightsmith[serve]"' in cli("serve", run, "--port", port)[2]


def test_the_page(model, red, tmp_path, page):
    grey = write_pictures(tmp_path, {"grey": 1}) / "grey/grey00.png"
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "<img src=x onerror=alert(1)>.png"));
        document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    with serving(model, token="s3cret") as client:
        page.goto(str(client.base_url))
        page.set_input_files("#file", grey)
        page.wait_for_selector("#status:has-text('token is missing')")
        page.fill("#token", "s3cret")
        page.set_input_files("#file", grey)
        page.wait_for_selector("#label:has-text('None of these')")
        page.evaluate(drop, list(red))
        page.wait_for_selector("#label:has-text('red')")
        assert "<img" in page.inner_text("#detail") and page.locator("#top tr").count() == 3
        assert page.evaluate("document.getElementById('heat').decode().then(() => heat.naturalWidth)") == 256
