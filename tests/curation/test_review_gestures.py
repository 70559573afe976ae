"""However fast the hand and however slow the server, the review page writes what was decided, and only that."""

import shutil
from collections import Counter
from contextlib import contextmanager

import pytest
from helpers import write_pictures
from PIL import Image
from playwright.sync_api import expect
from test_review import rows_of, write_unlabelled
from test_review_page import focused_name, labels, open_page, press, table  # noqa: F401 (the fixtures)

# ruff: noqa: F811 (the tests' arguments are those fixtures)


@contextmanager
def slow_server(page):
    """Let no request of the page be answered before the block ends, and then wait for all of them."""
    page.evaluate(
        """() => {
          const realFetch = fetch;
          const gate = new Promise((go) => (window.go = go));
          window.fetch = (...words) => gate.then(() => realFetch(...words));
        }"""
    )
    yield
    page.evaluate("() => go()")
    press(page, "")


def sources(table):
    return Counter(row["source"] for row in rows_of(table).values())


def decision(table, name):
    row = rows_of(table)[name]
    return row["label"], row["source"]


def tile_of(parent, name):
    return parent.locator(f".tile[title$='/{name}']")


def rename_in_another_tab(page, old, new):
    assert page.request.post(f"{page.url}rename", data={"old": old, "new": new}).ok


@pytest.fixture
def suggestions(open_page, page, tmp_path, monkeypatch):
    """The section of the Label tab in which eight pictures are suggested to be red. Other sections follow it."""
    monkeypatch.setattr("sightsmith.curation.labelling.choosing._VARIETY_SHARE", 0)
    data = write_pictures(tmp_path / "data", 10)
    write_unlabelled(tmp_path / "new", 8).rename(data / "unlabelled")
    for file in sorted((data / "unlabelled").iterdir()):
        Image.open(file).rotate(90).save(file.with_stem(f"new-{file.stem}"))
        file.unlink()
    open_page(data)
    section = page.locator("section", has=page.locator("h2:text-is('red')"))
    expect(section.locator(".tile")).to_have_count(8)
    return section


@pytest.fixture
def two_classes(open_page, page, tmp_path):
    """A page of unlabelled pictures, of which two have been given the classes of the keys 1 and 2."""
    open_page(write_unlabelled(tmp_path / "new", 3))
    press(page, "/daisy\n", "/sunflower\n")


@pytest.fixture
def pair(data, open_page, page):
    """The section of the Check tab with two copies: first blue/twin.png, whose label is wrong, and a green one."""
    shutil.copy(data / "green/green00.png", data / "blue/twin.png")
    open_page(data, check=True)
    section = page.locator("section", has_text="Copies").filter(has_text="twin.png")
    assert section.locator(".tile small").all_inner_texts() == ["twin.png", "green00.png"]
    return section


@pytest.mark.parametrize("gesture", ["double click", "two clicks", "two keys"])
def test_accepting_the_rest_twice_spares_the_selected_pictures(suggestions, page, table, gesture):
    for index in (2, 5):
        suggestions.locator(".tile").nth(index).click()
    with slow_server(page):
        if gesture == "two keys":
            page.keyboard.type("aa")
        elif gesture == "two clicks":
            suggestions.get_by_role("button").click()
            suggestions.get_by_role("button").click()
        else:
            suggestions.get_by_role("button").dblclick()
    assert sources(table) == {"data": 30, "confirmed": 6}
    expect(page.locator("[aria-selected=true]")).to_have_count(2)
    press(page, "1")
    assert sources(table) == {"data": 30, "confirmed": 6, "person": 2}


def test_so_does_keeping_the_rest(data, open_page, page, table):
    for number in range(8):
        (data / f"red/bad{number}.png").write_text(f"no picture {number}")
    open_page(data, check=True)
    section = page.locator("section", has_text="Unreadable")
    for index in (2, 5):
        section.locator(".tile").nth(index).click()
    section.get_by_text("Keep the rest").dblclick()
    press(page, "")
    assert sources(table)["checked"] == 6
    expect(page.locator("[aria-selected=true]")).to_have_count(2)


def test_a_double_click_on_any_button_is_one_click(two_classes, page, table):
    with slow_server(page):
        page.locator("#classes button").first.dblclick()
        page.dblclick("#drop-out")
    assert len(labels(table)) == 3 and "1 left out" in page.inner_text("#counts")
    page.dblclick("#undo")
    press(page, "")
    assert len(labels(table)) == 3 and "left out" not in page.inner_text("#counts")

    # The next question's answers come to lie under the pointer.
    before = labels(table)
    page.click("#rename")
    page.locator("#matches button").last.dblclick()
    press(page, "")
    expect(page.locator("#question")).to_contain_text("The new name for sunflower")
    assert labels(table) == before


def test_a_double_click_on_a_tile_only_enlarges_it(two_classes, page):
    tile = page.locator(".tile").last
    tile.dblclick()
    expect(page.locator("#large .path")).to_contain_text(tile.get_attribute("title"))
    expect(page.locator("#large")).to_be_visible()
    expect(page.locator("[aria-selected=true]")).to_have_count(0)


def test_a_key_that_is_held_counts_once(suggestions, page, table):
    def hold(key):
        for _ in range(4):
            page.keyboard.down(key)
            press(page, "")
        page.keyboard.up(key)

    hold("1")
    hold("Enter")
    press(page, "/tulip")
    hold("Enter")
    assert sources(table) == {"data": 30, "person": 2, "confirmed": 1}
    hold("u")
    assert sources(table) == {"data": 30, "person": 1, "confirmed": 1}
    hold("ArrowRight")
    assert focused_name(page) == page.locator(".tile small").nth(6).inner_text()
    hold("a")
    assert sources(table) == {"data": 30, "person": 1, "confirmed": 7}


@pytest.mark.parametrize("earlier_keys", ["k", "1"])
def test_the_copy_that_the_user_kept_stays(pair, page, table, earlier_keys):
    with slow_server(page):
        tile_of(pair, "green00.png").click()
        page.keyboard.type(earlier_keys)
        pair.get_by_text("Keep only the first").click()
    assert decision(table, "green00.png") == ("green" if earlier_keys == "k" else "blue", "checked")
    assert decision(table, "twin.png") == ("", "left out")


def test_a_choice_in_one_section_stands_against_the_button_of_another(pair, page, table):
    with slow_server(page):
        tile_of(page.locator("section", has_text="in doubt"), "twin.png").click()
        page.keyboard.type("x")
        pair.get_by_text("Keep only the first").click()
    assert decision(table, "twin.png") == ("", "left out")
    assert decision(table, "green00.png") == ("green", "checked")


def test_so_does_a_choice_in_another_tab(pair, page, table):
    picture = tile_of(pair, "green00.png").evaluate("tile => tile.picture")
    change = {"id": picture["id"], "was": picture["decision"], "now": ["green", "checked"]}
    assert page.request.post(f"{page.url}decide", data=[change]).ok
    pair.get_by_text("Keep only the first").click()
    expect(page.locator("#message")).to_contain_text("another tab")
    assert decision(table, "green00.png") == ("green", "checked")


def test_the_copy_that_the_user_labelled_comes_first(open_page, page, table, tmp_path):
    data = write_unlabelled(tmp_path / "new", 3)
    shutil.copy(data / "red00.png", data / "twin.png")
    open_page(data, check=True)
    second = page.locator("section", has_text="twin.png").locator(".tile small").last.inner_text()
    press(page, "c")
    tile_of(page, second).click()
    press(page, "/mine\n", "c")
    page.locator("section", has_text="twin.png").get_by_text("Keep only the first").click()
    press(page, "")
    assert labels(table) == {second: "mine"}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("1u2", ["sunflower"]),
        ("11uu2u21", ["sunflower", "daisy"]),
        ("xu/rose\n1", ["rose", "daisy"]),
        ("1111111u2", ["daisy"] * 6 + ["sunflower"]),
    ],
)
def test_keys_after_undo_act_on_the_undone_picture(two_classes, page, table, keys, expected):
    names = page.locator(".tile small").all_inner_texts()
    with slow_server(page):
        page.keyboard.type(keys)
    assert labels(table) == dict(zip(names, ["daisy", "sunflower", *expected], strict=False))


def test_undo_brings_back_a_picture_that_has_left_the_page(two_classes, page, table):
    name = page.locator(".tile small").last.inner_text()
    press(page, "1" * 7, "u")
    assert focused_name(page) == name and "Every picture is decided" not in page.inner_text("#groups")
    press(page, "2", "u1")
    assert labels(table)[name] == "daisy"


def test_undo_typed_after_a_decision_that_is_refused_takes_back_no_other(two_classes, page, table):
    table.write_text(f"{table.read_text()}new/{focused_name(page)},theirs,\n")
    before = labels(table)
    with slow_server(page):
        page.keyboard.type("1u1")
    assert labels(table) == before


def test_a_tick_goes_when_its_row_is_deleted(two_classes, page, table):
    table.write_text("".join(table.read_text().splitlines(True)[:-1]))
    expect(page.locator(".tile.decided")).to_have_count(1, timeout=15_000)


def test_an_older_tab_gives_a_renamed_class_its_new_name(suggestions, page, table):
    name = suggestions.locator(".tile small").first.inner_text()
    rename_in_another_tab(page, "red", "rose")
    rename_in_another_tab(page, "rose", "ruby")
    suggestions.get_by_role("button").click()
    expect(tile_of(page, name)).to_contain_text("✓ ruby")
    assert Counter(labels(table).values()) == {"blue": 10, "green": 10, "ruby": 18}
    press(page, "u")
    assert len(labels(table)) == 30

    # The old name is free for a new class.
    press(page, "/red\n")
    assert labels(table)[name] == "red"


def test_a_name_that_undo_brought_back_holds_too(two_classes, page, table):
    press(page, "rdaisy\naster\n", "u", "1")
    assert list(labels(table).values()) == ["daisy", "sunflower", "daisy"]
    picture = page.locator(".tile.current").evaluate("tile => tile.picture")
    page.request.post(f"{page.url}decide", data=[{"id": picture["id"], "was": ["", ""], "now": ["aster", "confirmed"]}])
    assert list(labels(table).values()) == ["daisy", "sunflower", "daisy", "daisy"]


def test_a_photo_that_is_replaced_is_offered_again(open_page, page, table, tmp_path):
    data = write_unlabelled(tmp_path / "new", 1)
    open_page(data)
    name = focused_name(page)
    press(page, "/a\n", "11")
    expect(page.locator("#groups")).to_have_text("Every picture is decided.")
    Image.new("RGB", (24, 24), "yellow").save(data / name)
    expect(page.locator(".tile.current")).to_contain_text(name, timeout=15_000)
    page.wait_for_function("() => document.querySelector('.tile img').naturalWidth == 24")
    assert name not in labels(table) and name in page.inner_text("#notice")
    page.get_by_text("Put their decisions back").click()
    press(page, "")
    assert labels(table)[name] == "a"


def test_its_tile_loses_the_tick_and_shows_the_new_photo(two_classes, page, table, tmp_path):
    name = page.locator(".tile small").first.inner_text()
    Image.new("RGB", (24, 24), "yellow").save(tmp_path / "new" / name)
    page.wait_for_function("() => document.querySelector('.tile:not(.decided) img').naturalWidth == 24")
    tile_of(page, name).click()
    press(page, "2")
    assert labels(table)[name] == "sunflower"


def test_a_key_for_a_photo_that_has_just_been_replaced_labels_nothing(two_classes, page, table, tmp_path):
    name = focused_name(page)
    Image.new("RGB", (24, 24), "yellow").save(tmp_path / "new" / name)
    press(page, "1")
    assert name not in labels(table) and "replaced" in page.inner_text("#message")


def test_a_near_match_is_offered_before_a_new_class(two_classes, page, table):
    press(page, "/Café au lait\n", "/grade A\n", "/class10\n", "/not ripe\n")
    first_offers = {
        "sunf": "sunflower",
        "Daisy": "daisy",
        "dasiy": "daisy",
        "sunflowers": "sunflower",
        "cafe_au-lait": "Café au lait",
        "grade B": "New class: grade B",
        "class1": "New class: class1",
        "class11": "New class: class11",
        "ripe": "New class: ripe",
    }
    press(page, "/")
    for typed, offer in first_offers.items():
        page.fill("#name", typed)
        assert page.locator("#matches .current").inner_text() == offer
    page.fill("#name", "sunf")
    press(page, "\n", "/Daisy")
    page.keyboard.press("ArrowDown")
    press(page, "\n")
    assert list(labels(table).values())[-2:] == ["sunflower", "Daisy"]


def test_not_saved_goes_when_the_server_comes_back(two_classes, page, table):
    page.route("**/*", lambda route: route.abort())
    press(page, "1")
    expect(page.locator("#message")).to_contain_text("Not saved")
    press(page, "c")
    page.unroute("**/*")
    expect(page.locator("#message.failed")).to_have_count(0, timeout=15_000)
    expect(page.locator("#groups")).to_have_attribute("aria-busy", "false")
    assert len(labels(table)) == 2 and not page.inner_text("#problems")


def test_but_stays_while_the_table_is_locked(two_classes, page, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_, **__: False)
    press(page, "1")
    page.evaluate("() => refreshStatus()")
    expect(page.locator("#message")).to_contain_text("Not saved")
