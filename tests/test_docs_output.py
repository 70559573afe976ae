"""The output that the manual shows, against what its commands print on the real data.

In a `console` block, a line that begins with "$ " is a command, and the lines after it are some of what it prints.
"..." stands for lines that are left out, or for the end of one. Figures differ between machines, so any number matches.
"""

import csv
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, markdown_blocks

from sightsmith.features.backbone_candidates import DINOV2
from sightsmith.features.text import fetch_model
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.weights.public import locate_weights
from sightsmith.support.errors import WeightsUnavailable

GUIDES = [ROOT / "docs" / name for name in ("tutorial.md", "inspection.md", "research.md")]
# The README trains the run that the other pages use, and trust.md then gives that run a target.
OTHER_PAGES = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/*.md")) if page not in GUIDES)]
QUICK_PAGES = [page for page in OTHER_PAGES if page.name not in ("deployment.md", "evaluation.md")]
VARYING = re.compile(r"[-+]?\d[\d,.]*|\b(INT8|int8|fp32|fp16|bf16|cpu|cuda|mps)\b")


def transcripts(block):
    """Return each command's words, with the lines that are shown for it."""
    parts = re.split(r"(?m)^\$ sightsmith ", block)[1:]
    return [(shlex.split(command), shown) for command, *shown in map(str.splitlines, parts)]


def general_form(line):
    return " ".join(VARYING.sub("#", line.replace("\\", "/").replace('"', "'")).split())


def missing_lines(shown, printed):
    printed_lines = [general_form(line) for line in printed.splitlines()]

    def is_printed(line):
        if line.endswith("..."):
            return any(candidate.startswith(general_form(line[:-3])) for candidate in printed_lines)
        return general_form(line) in printed_lines

    return [line for line in shown if line.strip() and not is_printed(line)]


def check_transcripts(block, cli):
    for words, shown in transcripts(block):
        status, out, said = cli(*words)
        assert status == 0 and not missing_lines(shown, said + out), f"{shlex.join(words)} prints:\n{said}{out}"


def require_weights(fetch=lambda: locate_weights("auto", find_spec(DINOV2))):
    try:
        fetch()
    except WeightsUnavailable as error:
        pytest.skip(f"{error.model}: {error.reason}")


def lay_out_flowers(shared_data):
    """Make what the pages suppose that a reader has: 300 photos to train on, and 100 new ones."""
    for kind in sorted((shared_data / "flowers/train").iterdir()):
        photos = sorted(kind.iterdir())
        for name, chosen in {"photos": photos[:60], "new-photos": photos[-20:]}.items():
            Path(name, kind.name).mkdir(parents=True)
            for photo in chosen:
                shutil.copy(photo, Path(name, kind.name))
    shutil.copy(min(Path("new-photos/sunflowers").iterdir()), "photo.jpg")


def label_as_a_person_would():
    kinds = {photo.name: photo.parent.name for photo in Path("flower_photos").glob("*/*")}
    with Path("labels.csv").open("w", newline="", encoding="utf-8") as stream:
        rows = [(photo.as_posix(), kinds[photo.name]) for photo in sorted(Path("unlabelled").iterdir())]
        csv.writer(stream).writerows([("path", "label"), *rows])


def follow_guide(page, cli, check=check_transcripts):
    for kind, block in markdown_blocks(page):
        if file_name := re.match(r"# (\S+\.(py|toml))\n", block):
            Path(file_name[1]).write_text(block, "utf-8")
        elif kind == "python":
            exec(block, {})
        elif kind == "console":
            check(block, cli)
        elif block.startswith("sightsmith review"):
            label_as_a_person_would()
        elif block.startswith("sightsmith demo"):
            assert cli(*shlex.split(block)[1:])[0] == 0


def test_a_changed_word_is_noticed_and_a_changed_figure_is_not():
    printed = "Test: accuracy 91.0% on 1,200 pictures\nNext: go on\n"
    assert not missing_lines(["Test:  accuracy 7.5% on 12 pictures", "...", "Next: ..."], printed)
    shown = ["Test: top-1 91.0% on 1,200 pictures", "Test: accuracy 91.0%", "Then: ..."]
    assert missing_lines(shown, printed) == shown


@pytest.mark.parametrize(
    "pages", [QUICK_PAGES, pytest.param(OTHER_PAGES, marks=pytest.mark.slow)], ids=["quick", "all"]
)
def test_the_pages(pages, shared_data, tmp_path, monkeypatch, cli):
    require_weights()
    monkeypatch.chdir(tmp_path)
    lay_out_flowers(shared_data)
    for page in pages:
        for kind, block in markdown_blocks(page):
            if kind == "console":
                check_transcripts(block, cli)


@pytest.mark.slow
@pytest.mark.parametrize("page_file", GUIDES, ids=lambda page: page.name)
def test_a_guide(page_file, shared_data, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    if page_file.name == "tutorial.md":
        require_weights()
        require_weights(fetch_model)
        shutil.copytree(shared_data / "flowers/train", "flower_photos")
    if page_file.name == "inspection.md":
        require_weights()
        shutil.copytree(shared_data / "bottle", "bottle")
    follow_guide(page_file, cli)


def test_the_reference_is_current():
    pages = runpy.run_path(str(ROOT / "scripts/write_reference.py"))["reference_pages"]()
    stale = [name for name, text in pages.items() if (ROOT / "docs/reference" / name).read_text("utf-8") != text]
    assert not stale, "run `make reference`"
