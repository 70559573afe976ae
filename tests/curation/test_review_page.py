"""On the review page, a key does what the page shows."""

import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import uvicorn
from helpers import write_pictures
from PIL import Image
from playwright.sync_api import expect
from test_review import rows_of, session_with_features, write_unlabelled

from sightsmith.curation.labelling.app import make_app


@pytest.fixture
def table(tmp_path):
    return tmp_path / "labels.csv"


@contextmanager
def serving(session):
    """Serve a session's page from a thread of this process, and yield its address."""
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(make_app(session), log_level="error"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        with session.features.running_in_background():
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture
def open_page(timm_model, table, page):
    """A function that starts a review of some data, and shows its page in the browser."""
    with ExitStack() as servers:

        def start_review(data, check=False):
            session = session_with_features(data, table, timm_model)
            session.store.decide({})
            page.goto(servers.enter_context(serving(session)))
            press(page, "c" if check else "")

        yield start_review
        page.goto("about:blank")


def press(page, *texts):
    """Type each text without a pause, and then wait until the page has finished its queued tasks."""
    for text in texts:
        page.keyboard.type(text)
        page.evaluate("() => queue")


def labels(table):
    return {name: row["label"] for name, row in rows_of(table).items() if row["label"]}


def focused_name(page):
    return Path(page.get_attribute(".tile.current", "title")).name


def digit_buttons(page):
    return page.locator("#classes button").all_text_contents()


def test_enter_takes_the_name_that_is_offered_first(open_page, page, table, tmp_path):
    open_page(write_unlabelled(tmp_path / "new", 3))
    press(page, "/primrose\n", "/rose\n", "/tulip\n", "/daisy\n", "/prim")
    expect(page.locator("#matches .current")).to_have_text("primrose")
    press(page, "\n")
    assert list(labels(table).values()) == ["primrose", "rose", "tulip", "daisy", "primrose"]
    press(page, "rtul\nprim\n", "rdaisy\nDaisy\n", "rrose\n\n")
    assert list(labels(table).values()) == ["primrose", "rose", "prim", "Daisy", "primrose"]
    press(page, "primrose")
    expect(page.locator("#matches .current")).to_have_text("Merge into primrose")
    press(page, "\n")
    assert list(labels(table).values()) == ["primrose", "primrose", "prim", "Daisy", "primrose"]


def test_the_digits_keep_their_classes(open_page, page, table, tmp_path):
    data = write_unlabelled(tmp_path / "new", 3)
    open_page(data)
    press(page, "/tulip\n", "/rose\n", "/daisy\n")
    shown = ["1 tulip", "2 rose", "3 daisy"]
    page.reload()
    press(page, "")
    assert digit_buttons(page) == shown
    press(page, "rtulip\ndaisy\n")
    assert digit_buttons(page) == shown[1:]
    press(page, "u", "rrose\naster\n")
    assert digit_buttons(page) == ["1 tulip", "2 aster", "3 daisy"]
    press(page, "u")
    assert digit_buttons(page) == shown
    open_page(data)  # another run of the command
    name = focused_name(page)
    press(page, "1")
    assert digit_buttons(page) == shown and labels(table)[name] == "tulip"


def test_a_key_acts_on_the_enlarged_picture(open_page, page, table, tmp_path):
    open_page(write_unlabelled(tmp_path / "new", 3))
    press(page, " ")
    selected = focused_name(page)
    page.keyboard.press("ArrowRight")
    large = focused_name(page)
    press(page, "v", "/b\n")
    assert labels(table) == {large: "b"}
    press(page, "v", "/a\n")
    assert labels(table) == {large: "b", selected: "a"}


@pytest.fixture
def copies(data, open_page, page):
    """The section of the Check tab that shows three copies of one picture."""
    for name in ("twin", "triplet"):
        shutil.copy(data / "green/green00.png", data / f"green/{name}.png")
    open_page(data, check=True)
    return page.locator("section", has_text="twin.png")


def test_keep_gives_the_label_back_to_a_picture_that_was_left_out(copies, page, table):
    tile = copies.locator(".tile[title$='twin.png']")
    for key, shown in [("x", "left out"), ("k", "green")]:
        tile.click()
        press(page, key)
        expect(tile).to_contain_text(f"✓ {shown}")
    assert (rows_of(table)["twin.png"]["label"], rows_of(table)["twin.png"]["source"]) == ("green", "checked")


@pytest.mark.parametrize("keys", ["", "k"])
def test_keep_only_the_first_keeps_one(copies, page, table, keys):
    copies.locator(".tile").first.click()
    first = focused_name(page)
    press(page, keys)
    copies.get_by_text("Keep only the first").click()
    press(page, "")
    assert labels(table).keys() & {"green00.png", "twin.png", "triplet.png"} == {first}


def test_a_large_merge_is_undone_after_a_reload(open_page, page, table, tmp_path):
    write_pictures(tmp_path / "data", {"red": 210, "blue": 3, "unlabelled": 2})
    open_page(tmp_path / "data")
    press(page, "1")
    before = table.read_text()
    press(page, "rred\nblue\n")
    assert set(labels(table).values()) == {"blue"}
    page.reload()
    press(page, "u")
    assert table.read_text() == before


def test_keys_typed_past_the_end_of_a_batch_change_nothing(open_page, page, table, tmp_path):
    open_page(write_unlabelled(tmp_path / "new", 10))
    press(page, "/a\n", "/b\n")
    page.evaluate("() => void (queue = new Promise((go) => (window.go = go)))")  # a slow server
    page.keyboard.type("1" * 22 + "22x/tulip\n")
    page.evaluate("() => go()")
    press(page, "")
    assert list(labels(table).values()) == ["a", "b", *"a" * 22]
    expect(page.locator(".tile")).to_have_count(6)


def test_nor_do_those_typed_past_the_last_finding(copies, page, table):
    press(page, "k" * page.locator(".tile").count())
    before = table.read_text()
    press(page, "1x")
    assert table.read_text() == before


def test_a_conflict_with_a_spreadsheet_is_called_that(open_page, page, table, tmp_path):
    open_page(write_unlabelled(tmp_path / "new", 3))
    name = focused_name(page)
    table.write_text(f"path,label\nnew/{name},theirs\nnew/gone.png,x\n")
    press(page, "/mine\n")
    expect(page.locator("#message")).to_contain_text("spreadsheet")
    expect(page.locator("#problems")).to_contain_text("row 3: no picture")
    assert "tab," not in page.inner_text("#message") and labels(table)[name] == "theirs"


def test_the_page_says_what_it_wrote_back_and_can_reverse_that(open_page, page, table, tmp_path):
    open_page(write_unlabelled(tmp_path / "new", 3))
    press(page, "/a\n")
    old = table.read_text()
    press(page, "11111")
    table.write_text(old)
    expect(page.locator("#notice")).to_contain_text("without 5 of your latest decisions", timeout=15_000)
    assert len(labels(table)) == 6
    page.get_by_text("I meant to delete them").click()
    press(page, "")
    assert table.read_text() == old


def test_a_key_for_a_picture_that_has_moved_brings_the_pictures_as_they_are_now(open_page, page, table, tmp_path):
    data = write_unlabelled(tmp_path / "new", 1)
    open_page(data)
    for file in list(data.iterdir()):
        file.rename(data / f"moved-{file.name}")
    page.evaluate("() => refreshStatus()")
    press(page, "/a\n")
    expect(page.locator("#message")).to_contain_text("moved or deleted")
    press(page, "/a\n")
    assert [name[:6] for name in labels(table)] == ["moved-"]


def test_pictures_that_are_added_are_offered(open_page, page, table, tmp_path):
    data = write_unlabelled(tmp_path / "new", 1)
    open_page(data)
    press(page, "/a\n", "/b\n", "1")
    expect(page.locator("#groups")).to_have_text("Every picture is decided.")
    (data / "later").mkdir()
    Image.new("RGB", (16, 16)).save(tmp_path / "more.png")
    (tmp_path / "more.png").rename(data / "later/more.png")
    expect(page.locator(".tile.current")).to_contain_text("more.png", timeout=15_000)
    press(page, "2")
    assert labels(table)["more.png"] == "b"
    press(page, "c")
    expect(page.locator("#groups")).not_to_contain_text("The check starts", timeout=15_000)


def test_more_like_this(open_page, page, table, tmp_path):
    open_page(write_unlabelled(tmp_path / "new", 6))
    press(page, "")
    name = focused_name(page)
    press(page, "m")
    expect(page.locator("section h2")).to_have_text(f"Most like {name}")
    shown = page.locator(".tile small").all_inner_texts()
    assert name not in shown and {other[:3] for other in shown[:5]} == {name[:3]}
    press(page, "/same\n")
    assert labels(table) == {shown[0]: "same"}
