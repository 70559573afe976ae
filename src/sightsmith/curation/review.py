"""`sightsmith review`: label pictures and check labels, on a local page."""

import builtins
import os
import socket
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from sightsmith.curation.feature_inputs import check_words_flag, flags_against_words
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.listing import Listing
from sightsmith.curation.labelling.next_step import train_command
from sightsmith.curation.labelling.picture_rows import LabelDecision
from sightsmith.datasets.class_list import CLASSES_METAVAR, ClassList, parse_classes
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import LenientDecodeOptions
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.images.options import FramingOptions
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError, require_extra, short_list
from sightsmith.support.files import PathLike, hold_lock
from sightsmith.support.formatting import command_text
from sightsmith.support.options import POSITIONAL, Option, between, public_function
from sightsmith.support.outputs import check_output_name, output_path
from sightsmith.support.web_server import Port, open_listener, run_app

if TYPE_CHECKING:
    from sightsmith.curation.labelling.session import ReviewSession

_HOST = "127.0.0.1"
_FIRST_PICTURES = 48  # With words, the page is served once this many pictures have features.
_CLASSES = Option(
    "Offer these classes, suggest them by their names, and search by words. A file has a name on each line, and may "
    "have a description after it. It downloads 1.4 GB, and is slower.",
    CLASSES_METAVAR,
    parse=parse_classes,
)


@public_function
def review(
    data: Annotated[Data, Option("A folder or a table of pictures, with labels, without, or both."), POSITIONAL],
    out: Annotated[PathLike, Option("The table of labels, for train. Give it again to continue.", "FILE.csv")],
    *,
    unlabelled: Annotated[
        PathLike | None, Option("More pictures to label. Its folders are not classes.", "DIR")
    ] = None,
    classes: Annotated[ClassList, _CLASSES] = (),
    port: Port = 8001,
    list: Annotated[int | None, Option("Give the next N pictures to label, and stop.", "N", between(1, 2000))] = None,
    find_groups: FindGroups = True,
    network: NetworkOptions,
    framing: FramingOptions,
    reading: DataOptions,
    decoding: LenientDecodeOptions,
    hardware: EngineOptions,
) -> builtins.list[str] | None:
    """Label pictures and check labels, on a local page.

    The network's features make the suggestions. It returns at Ctrl-C or SIGTERM, or at once with the paths of `list`.
    """
    if classes:
        check_words_flag("--classes", network, framing)
    for name, _ in classes:
        LabelDecision(name, "person").check()
    table = output_path(out, "--out")
    unlabelled_folder = None if unlabelled is None else Path(unlabelled).expanduser()
    listing = open_listing(data, unlabelled_folder, table, reading)

    def start_session() -> "ReviewSession":
        # This imports torch, which `--help` does without.
        from sightsmith.curation.labelling.session import open_session

        store = LabelStore(table, listing, classes)
        uses_words = _uses_words(store, bool(classes), flags_against_words(network, framing))
        return open_session(store, network, hardware, decoding, find_groups, framing, uses_words)

    if list is not None:
        return _list_next(start_session(), list)

    # Only the page needs FastAPI, so `--list` works without the extra.
    require_extra("serve", "The review page", "fastapi", "uvicorn")
    lock_file = table.with_name(f".{table.name}.lock")
    message_if_locked = f"Another review is writing to {table}; use its page, or stop it."
    with hold_lock(lock_file, table, message_if_locked), open_listener(_HOST, port) as listener:
        session = start_session()
        _serve(session, listener)

    data_path = Path(data) if isinstance(data, str | os.PathLike) else None
    _say_next_step(session, unlabelled_folder or data_path)
    return None


def _uses_words(store: LabelStore, are_classes_given: bool, other_network_flags: list[str]) -> bool:
    """Return whether words make suggestions, and say so where that is for the classes of an earlier review."""
    names = [name for name, _ in store.listed_classes()]
    if names and other_network_flags:
        say(f"With {short_list(other_network_flags)}, the earlier --classes are offered, but their words are not used.")
        return False
    if names and not are_classes_given:
        say(f"Going on with the earlier --classes: {short_list(names)}.")
    return bool(names)


def _list_next(session: "ReviewSession", count: int) -> list[str]:
    """Return the paths of the next pictures to label."""
    session.features.compute_queued()
    if session.features.misfit:
        raise session.features.misfit
    paths = [entry["path"] for entry in session.next_pictures(count)]
    _say_how_good_words_are(session)
    return paths


def _serve(session: "ReviewSession", listener: socket.socket) -> None:
    """Serve the page until Ctrl-C or SIGTERM."""
    from sightsmith.curation.labelling.app import make_app

    with session.lock:
        # Deciding nothing writes the table, so a folder that cannot be written to is reported at the start.
        session.store.decide({})
    if session.uses_words:
        # As a short job of their own, the first screens' pictures do not wait for the trial of faster engines.
        session.features.compute_queued(_FIRST_PICTURES)
    with session.features.running_in_background():
        run_app(make_app(session), listener, _HOST)


def _say_how_good_words_are(session: "ReviewSession") -> None:
    from sightsmith.curation.labelling.words_score import report_on_words

    if report := report_on_words(session):
        say(report["text"])


def _say_next_step(session: "ReviewSession", pictures: Path | None) -> None:
    """Say what the review has come to, and give the command that trains on it."""
    table = session.store.file
    _say_how_good_words_are(session)
    label_count = session.counts()["labelled"]
    if session.uses_words:
        command = train_command(session.store, pictures, session.region)
    else:
        command = command_text("train", table, "--out", "RUN")
    say(f"{table} has {label_count:,} labels. Next: {command}")


def show(paths: list[str] | None) -> None:
    """Print the paths that `--list` gives, one on each line."""
    for path in paths or ():
        print(path)


def open_listing(data: Data, unlabelled_folder: Path | None, table: Path, options: DataOptions) -> Listing:
    """Check that the data can be reviewed and the table written, and return a listing of the pictures."""
    source = open_data(data)
    if isinstance(source, ListedPictures):
        raise SightsmithError("review writes a table of paths; give a folder, a table or a DataFrame.")

    # An output must not overwrite an input, but a review may go on from its own table.
    is_table_the_data = isinstance(source, Path) and source.resolve() == table.resolve()
    protected_data = None if is_table_the_data else source
    check_output_name(output_path(table, "--out", protected_data, unlabelled_folder), "--out", ".csv")
    # A video is one row of the table, so it is listed as a file, and not as its frames.
    return Listing(source, unlabelled_folder, table, replace(options, videos=False))
