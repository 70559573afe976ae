"""Servers of our own, on loopback."""

import hashlib
import io
import json
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import uvicorn
from fastapi.testclient import TestClient
from helpers import STOP_REQUEST, faint_texts, finish, needs_stop_requests, start, write_pictures
from PIL import Image
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

import sightsmith
from sightsmith.images import decoding
from sightsmith.model.prediction import Guess, Prediction
from sightsmith.serving.app import make_app
from sightsmith.serving.limits import Limits
from sightsmith.serving.wording import answer_words, label_to_locate, verdict_html
from sightsmith.tasks import task_named
from sightsmith.tasks.parts.pools import Pool

HEAD = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
TAIL = b"\r\n--b--\r\n"
MULTIPART = "multipart/form-data; boundary=b"


@contextmanager
def serving(model, log=None, **limits):
    server = uvicorn.Server(uvicorn.Config(make_app(model, Limits(**limits), log), log_config=None))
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
        assert client.get("/openapi.json").json()["paths"].keys() == {"/predict", "/explain", "/health", "/metrics"}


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


@needs_stop_requests
def test_the_command_serves_an_export_and_sigterm_finishes_what_is_in_flight(exported, red, tmp_path):
    server = start("-m", "sightsmith", "serve", exported, "--port", 0, "--log", tmp_path / "log.jsonl")
    try:
        port = int(re.search(r"http://127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
        assert httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False, timeout=60).status_code == 200
        assert "held-out pictures</h2>" in httpx.get(f"http://127.0.0.1:{port}/", trust_env=False).text
        with half_sent(port, len(HEAD + red + TAIL), HEAD) as connection:
            time.sleep(0.5)
            server.send_signal(STOP_REQUEST)
            time.sleep(0.5)
            connection.sendall(red + TAIL)
            assert b'"label":"red"' in connection.makefile("rb").read()
        finish(server)
        assert json.loads((tmp_path / "log.jsonl").read_text("utf-8"))["label"] == "red"
    finally:
        server.kill()


def test_mistakes(cli, run, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "another --port" in cli("serve", run, "--port", port)[2]
        monkeypatch.setenv("SIGHTSMITH_TOKEN", "")
        assert "SIGHTSMITH_TOKEN is empty" in cli("serve", run, "--port", port)[2]
        monkeypatch.setattr("sightsmith.support.errors.find_spec", lambda _: None)
        assert 'pip install "sightsmith[serve]"' in cli("serve", run, "--port", port)[2]


def test_metrics_and_the_log(model, red, tmp_path):
    grey = (write_pictures(tmp_path, {"grey": 1}) / "grey/grey00.png").read_bytes()
    with serving(model, log=tmp_path / "log.jsonl", token="t") as client:
        assert client.get("/metrics").status_code == 401 and client.head("/health").status_code == 200
        client.headers["Authorization"] = "Bearer t"
        answers = [post(client, content).json() for content in (red, red, grey, b"text")]
        client.post("/explain?repeat=true", files={"file": ("a", red)})
        client.get("/made-up")
        families = text_string_to_metric_families(client.get("/metrics").text)
    found = {(s.name.removeprefix("sightsmith_"), *s.labels.values()): s.value for f in families for s in f.samples}
    assert (found["requests_total", "/predict", "200"], found["requests_total", "/predict", "422"]) == (3, 1)
    assert found["request_seconds_count", "/predict"] == 4 and found["requests_total", "other", "404"] == 1
    assert found["labels_total", "red"] == sum(a.get("label") == "red" and not a["unknown"] for a in answers)
    assert sum(n for key, n in found.items() if key[0] == "labels_total") + found[("unknown_total",)] == 3
    assert found[("unknown_total",)] == sum(answer.get("unknown", 0) for answer in answers) > 0
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text("utf-8").splitlines()]
    assert [{key: line[key] for key in answers[0]} for line in lines] == answers[:3]
    assert lines[0]["sha256"] == hashlib.sha256(red).hexdigest()


def test_the_schema_covers_every_answer_and_error(model, red):
    with serving(model, max_mb=0.1) as client:
        schema = client.get("/openapi.json").json()
        broken = {"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}
        responses = [
            post(client, red),
            post(client, b"x"),
            post(client, bytes(200_000)),
            client.post("/predict", **broken),
        ]
        responses += [client.post("/explain", files={"file": ("a", red)}), client.get("/health")]
    assert [response.status_code for response in responses] == [200, 422, 413, 400, 200, 200]
    for response in responses:
        described = schema["paths"][response.url.path][response.request.method.lower()]["responses"]
        shape = described[str(response.status_code)]["content"]["application/json"]["schema"]
        shape = schema["components"]["schemas"][shape["$ref"].split("/")[-1]] if "$ref" in shape else shape
        assert set(shape["required"]) <= response.json().keys() <= shape["properties"].keys()


def test_a_slow_heat_map_lets_predictions_pass_and_stops_when_its_client_leaves(model, red):
    engine, passes = model.engine, []
    model.feature_maps = lambda _: []  # so it is drawn by covering, in 49 passes
    model.engine = lambda pixels: passes.append(len(pixels)) or time.sleep(0.1) or engine(pixels)
    with serving(model) as client, ThreadPoolExecutor(1) as pool:
        assert post(client, red).status_code == 200
        slow = pool.submit(client.post, "/explain", files={"file": ("a", red)}, timeout=1.5)
        while 2 not in passes:
            time.sleep(0.02)
        assert post(client, red).status_code == 200 and passes.count(2) < 20
        assert isinstance(slow.exception(), httpx.ReadTimeout)
        model.feature_maps = lambda _: [np.ones((2, 2, 16))]
        assert client.post("/explain", files={"file": ("a", red)}).status_code == 200
        assert passes.count(2) < 40


def test_only_so_many_pixels_are_decoded_at_once(model, monkeypatch):
    Image.new("RGBA", (600, 600)).save(large := io.BytesIO(), "PNG")
    taken, finished = [], decoding._to_upright_rgb
    monkeypatch.setattr(decoding._pixel_budget, "limit", 800_000)
    monkeypatch.setattr(
        decoding,
        "_to_upright_rgb",
        lambda *a: time.sleep(0.02) or taken.append(decoding._pixel_budget.in_use) or finished(*a),
    )
    assert all(p.label for p in model.predict([large.getvalue()] * 16, workers=4))
    assert max(taken) == 720_000


DROP = """files => {
    const dataTransfer = new DataTransfer(), event = new Event("drop", {bubbles: true});
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.getElementById("drop").dispatchEvent(Object.assign(event, {dataTransfer}));
}"""


def test_the_page(model, red, colours, tmp_path, page):
    grey = write_pictures(tmp_path, {"grey": 1}) / "grey/grey00.png"
    Image.open(colours / "blue/blue00.png").crop((0, 0, 32, 16)).save(wide := io.BytesIO(), "PNG")
    with serving(model, token="s3cret", max_mb=0.01) as client:
        page.goto(str(client.base_url))
        page.set_input_files("#file", grey)
        page.wait_for_selector("#status:has-text('needs a token')")
        for token, shown in {"s3cret’": "curly quote", "other": "not accepted", " s3cret": "None of these"}.items():
            page.fill("#token", token)
            page.press("#token", "Enter")
            page.wait_for_selector(f"main:has-text('{shown}')")
        assert page.locator("#top.muted").is_visible() and "%" not in page.inner_text("#detail")

        files = {"<img src=x onerror=alert(1)>.png": red, "wide.png": wide.getvalue(), "big.png": bytes(20_000)}
        page.evaluate(DROP, [[name, list(content)] for name, content in files.items()])
        page.wait_for_selector("#status:has-text('big.png: it is too large')")
        assert "<img" in page.inner_text("#detail") and page.locator("#top:not(.muted) tr").count() == 3
        assert page.locator("#photos li").count() == 3 and "red" in page.text_content("[aria-live]")
        page.click("#photos button:has-text('wide.png')")
        page.wait_for_selector("#crop")
        assert page.evaluate("document.getElementById('heat').decode().then(() => heat.naturalWidth)") == 256
        crop, picture = (page.locator(name).bounding_box() for name in ("#crop", "#picture"))
        assert crop["width"] == pytest.approx(picture["width"] / 2, abs=2) and crop["x"] > picture["x"] + 10
        assert 'status="413"' not in client.get("/metrics", headers={"Authorization": "Bearer s3cret"}).text

        page.evaluate(DROP, [])
        assert "not a file" in page.inner_text("#status") and not page.locator("#answer").is_visible()


def test_the_page_reads_a_proxys_answers_and_knows_a_folder(model, red, page):
    with serving(model) as client:
        page.goto(str(client.base_url))
        for status, body, shown in [
            (413, "<h1>nginx</h1>", "too large"),
            (502, '{"message": "upstream timed out"}', "502: upstream timed out"),
            (200, "<form>", "sign in"),
        ]:
            page.evaluate(
                "([status, body]) => { window.fetch = async () => new Response(body, {status}) }", [status, body]
            )
            page.evaluate(DROP, [["a.png", list(red)]])
            page.wait_for_selector(f"#status:has-text('{shown}')")
            assert not page.locator("#answer").is_visible()
        page.evaluate("() => { DataTransferItem.prototype.webkitGetAsEntry = () => ({isDirectory: true}) }")
        page.evaluate(DROP, [["holiday", []]])
        page.wait_for_selector("#status:has-text('holiday: this is a folder')")


def test_the_api_page_needs_no_other_machine(model, page):
    with serving(model) as client:
        assert not re.search(r"""(src=|href=|url: )['"](/|http)""", client.get("/docs").text)
        page.goto(f"{client.base_url}/docs")
        page.click(".opblock-get .opblock-summary-path:has-text('/health')")
        page.click("button.try-out__btn")
        page.click("button.execute")
        page.wait_for_selector(".live-responses-table:has-text('\"ok\"')")


def test_a_slash_at_the_end_keeps_a_proxys_prefix(model):
    with serving(model) as client:
        assert client.get("/docs/").headers["location"] == "../docs"
        assert client.post("/predict/?top=1").headers["location"] == "../predict?top=1"


def dropped(page, count, content):
    page.evaluate(DROP, [[f"{number}.png", list(content)] for number in range(count)])


def made_up_model(task, classes, thresholds=None, novelty_limit=None, defects=None, unit=""):
    """Return as much of a model as the page's words need."""
    return SimpleNamespace(
        task=task_named(task).with_unit(unit),
        classes=list(classes),
        thresholds=None if thresholds is None else np.array(thresholds),
        calibration=SimpleNamespace(novelty_limit=novelty_limit),
        defects=defects,
    )


def labelled(probabilities, **fields):
    top = [Guess(label, probability) for label, probability in probabilities.items()]
    return Prediction("a.png", top[0].label, top[0].probability, top, **fields)


def test_the_page_marks_the_chosen_labels_against_their_thresholds_and_gives_the_reason(model, red, page):
    probabilities = {name: 0.9 - n / 10 for n, name in enumerate("abcdefg")}
    prediction = labelled(probabilities, labels=["a", "g"], needs_review=True, reason="it may be b")
    several = made_up_model("multi-label", "gfedcba", [0.2, 0.9, 0.9, 0.9, 0.9, 0.8001, 0.5])
    answer = prediction.to_json() | {"words": answer_words(several, prediction)}
    with serving(model) as client:
        page.goto(str(client.base_url))
        page.route("**/predict?*", lambda route: route.fulfill(json=answer))
        dropped(page, 2, red)
        expect(page.locator("#detail")).to_have_text("0.png: a 90.0%, g 30.0% (needs review)")
        expect(page.locator("#photos li").last).to_have_text("1.png: a 90.0%, g 30.0% (needs review)")
        expect(page.locator("#count")).to_have_text("2 of 2 answered, 2 for review")
        assert page.inner_text("#why") == "A person should look at it: it may be b."
        rows = page.locator("#top tr").all_text_contents()
        assert len(rows) == 6 and rows[1] == "b80.00% needs 80.01%"
        assert page.locator("#top .chosen").all_text_contents() == ["a90.0% needs 50.0%", "g30.0% needs 20.0%"]
        assert "threshold of its own" in page.inner_text("#bars-note")


def test_a_good_only_answer_is_a_score_against_its_limit():
    good_only = made_up_model("normal-only", ["good", "anomalous"], novelty_limit=0.35)
    words = answer_words(good_only, labelled({"good": 0.539, "anomalous": 0.461}, novelty=0.28))
    assert words["summary"] == "good, score 0.280, within the limit of 0.350" and "%" not in str(words)
    [bar] = words["bars"]
    assert (bar["share"], bar["limit"]) == (pytest.approx(0.4), 0.5)


@pytest.mark.parametrize("unknown", [False, True])
def test_a_number_keeps_its_interval_and_its_unit(unknown):
    prediction = Prediction("a.png", value=35180.0, interval=[30000.0, 40360.0], unit="g", unknown=unknown)
    words = answer_words(made_up_model("regression", ["value"], unit="g"), prediction)
    mark = " (unknown)" if unknown else ""
    assert (words["heading"], words["summary"]) == (f"35,180 g{mark}", f"35,180 g, likely 30,000 g to 40,360 g{mark}")
    assert ("unlike the training" in str(words["notes"])) == unknown


@pytest.mark.parametrize(("column", "heading"), [("Leaves", "9.25 leaves"), ("pH", "pH 9.25")])
def test_a_number_without_a_unit_has_its_name(column, heading):
    numeric = made_up_model("regression", ["value"])
    numeric.task = numeric.task.with_quantity(column)
    assert answer_words(numeric, Prediction("a.png", value=9.25, interval=[8.0, 10.5]))["heading"] == heading


@pytest.mark.parametrize(("needs_review", "located"), [(True, "dent"), (False, "good")])
def test_a_stopped_part_has_the_heat_of_its_likeliest_defect(needs_review, located):
    inspector = made_up_model("single-label", ["good", "scratch", "dent"], defects=Pool("not good", (1, 2)))
    prediction = labelled({"good": 0.6, "dent": 0.3, "scratch": 0.1}, needs_review=needs_review)
    assert label_to_locate(inspector, prediction) == located
    assert f"“{located}”" in answer_words(inspector, prediction)["heat_caption"]


def test_the_page_begins_with_what_slips_through_or_says_that_it_is_unknown(model):
    def home(metrics):
        model.stored_metrics = json.dumps(metrics).encode()
        return TestClient(make_app(model, Limits())).get("/").text

    metrics = json.loads(model.stored_metrics)
    assert "12 held-out pictures" in home(metrics | {"held_out": {"count": 12}})
    assert "defect" not in home(metrics).partition("<script>")[0] and 'id="verdict"' not in home({})

    line = {"defect_classes": ["red"], "good_classes": ["blue"], "defects": 40, "slipped": 1, "good": 20, "stopped": 3}
    line |= {"caught": 0.975, "caught_interval": [0.9, 1], "false_alarm_rate": 0.15, "false_alarm_rate_interval": None}
    text = home(metrics | {"test": metrics | {"count": 60, "line": line, "doubts": ["Some are <copies>."]}})
    assert text.index("60 test pictures") < text.index("1 of 40 defects") < text.index("Drop photos")
    assert "3 of 20 good parts are stopped: 15.0%" in text and "Some are &lt;copies&gt;." in text

    model.change_calibration(catch=(("red", 0.95),))
    assert "It is unknown how many defects slip through" in home({})


@pytest.mark.parametrize(
    ("stored", "said"),
    [
        ("format-1/run", "Its accuracy is 66.7%"),
        ("0.3.0/good-only", "0 of 4 defects slip through"),
        ("0.3.0/good-only.onnx", "It is unknown how many"),
        ("0.3.0/targets", "It is unknown how many"),
    ],
)
def test_the_verdict_on_what_earlier_releases_stored(stored, said):
    assert said in verdict_html(sightsmith.load(Path(__file__).parents[1] / "fixtures" / stored))


def test_enter_sends_again_whatever_the_token_was_refused_for(model, red, page):
    with serving(model, token="t") as client:
        page.goto(str(client.base_url))
        assert "held-out" not in client.get("/").text and client.post("/verdict").status_code == 401
        page.fill("#token", "old")
        dropped(page, 2, red)
        page.wait_for_selector("#status:has-text('not accepted.')")
        page.keyboard.press("Enter")
        page.wait_for_selector("#status:has-text('not accepted (2 tries)')")
        page.keyboard.type("t\n")
        expect(page.locator("#photos button")).to_have_count(2)
        expect(page.locator("#verdict")).to_contain_text("Its accuracy is")

        page.fill("#token", "other")  # Now every photo has its answer, and only a heat map is refused.
        page.locator("#photos button").last.click()
        page.wait_for_selector("#drawing:has-text('not accepted')")
        page.keyboard.type("t\n")
        expect(page.locator("#heat")).to_be_visible()
        expect(page.locator("#status")).to_be_hidden()


def test_a_batch_is_counted_and_its_failures_are_sent_again_without_a_token(model, red, page):
    held = []
    with serving(model) as client:
        page.goto(str(client.base_url))
        page.route("**/predict?*", lambda route: held.append(route))
        page.evaluate(DROP, [[f"{'a long name ' * 6}{number}.png", list(red)] for number in range(3)])
        for succeeds, count in [(True, "1 of 3 answered"), (False, "1 failed"), (False, "1 of 3 answered, 2 failed")]:
            while not held:
                page.wait_for_timeout(10)
            route = held.pop()
            (route.continue_ if succeeds else route.abort)()
            expect(page.locator("#count")).to_contain_text(count)
        page.unroute("**/predict?*")
        page.click("text=Try those 2 again")
        expect(page.locator("#count")).to_have_text("3 of 3 answered")
        assert page.locator("#retry").is_hidden()
        assert 'route="/predict",status="200"} 3.0' in client.get("/metrics").text

        # On a phone these rows wrap. Each number is drawn beside its row's first line, under a rule.
        row = page.locator("#photos li").first
        assert row.bounding_box()["height"] > 48
        assert row.evaluate("row => getComputedStyle(row).borderTopWidth") == "1px"
        left = row.bounding_box() | {"width": 36}
        number = np.asarray(Image.open(io.BytesIO(page.screenshot(clip=left, full_page=True))).convert("L")) < 180
        assert number[:32].any() and not number[32:].any()


def test_the_answer_comes_into_view_large_and_stays_when_it_is_dragged(model, red, page):
    with serving(model) as client:
        page.goto(str(client.base_url))
        page.set_viewport_size({"width": 1200, "height": 500})
        dropped(page, 30, red)
        page.click("#photos li:nth-child(30) button")
        expect(page.locator("#label")).to_be_in_viewport()
        page.locator("#heat").scroll_into_view_if_needed()
        box = page.locator("#heat").bounding_box()
        assert box["width"] > 400 and "outline" not in page.inner_text("#pictures")
        page.mouse.move(box["x"] + 50, box["y"] + 200)
        page.mouse.down()
        page.mouse.move(box["x"] + 90, box["y"] + 220, steps=5)
        page.mouse.up()
        assert page.locator("#photos li").count() == 30 and "29.png" in page.inner_text("#detail")
        page.set_viewport_size({"width": 375, "height": 700})


def test_the_page_retries_gives_up_and_sends_again_only_what_failed(model, red, page):
    plan, sent = iter([503, None, *[503] * 4, "silence", None, None]), []

    def answer(route):
        sent.append(time.monotonic())
        if (step := next(plan)) == 503:
            route.fulfill(status=503, headers={"Retry-After": "0.2"})
        elif step is None:
            route.continue_()

    with serving(model, token="t") as client:
        page.goto(str(client.base_url))
        page.fill("#token", "t")
        page.evaluate("TIMEOUT_SECONDS.predict = 2")
        page.route("**/predict?*", answer)
        dropped(page, 3, red)
        page.wait_for_selector("#status:has-text('2 of 3')")
        first, busy, silent = page.locator("#photos li").all_inner_texts()
        assert "red" in first and "busy" in busy and "no answer in 2 seconds" in silent and sent[1] - sent[0] > 0.19
        page.press("#token", "Enter")
        expect(page.locator("#photos button")).to_have_count(3)
        assert len(sent) == 9


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_muted_text_can_be_read(model, tmp_path, run, page, scheme):
    page.emulate_media(color_scheme=scheme)
    with serving(model) as client:
        page.goto(str(client.base_url))
        page.set_input_files("#file", write_pictures(tmp_path, {"grey": 1}) / "grey/grey00.png")
        page.wait_for_selector("#top.muted")
        assert faint_texts(page) == []
    page.goto((run / "report.html").as_uri())
    assert faint_texts(page) == []
