"""`sightsmith review`: label pictures and check labels, on a local page."""

import builtins
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.listing import Listing
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import LenientDecodeOptions
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.images.options import FramingOptions
from sightsmith.model.options import Hardware
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError, require_extra
from sightsmith.support.files import PathLike, hold_lock
from sightsmith.support.formatting import command_text
from sightsmith.support.options import POSITIONAL, Option, between, public_function
from sightsmith.support.outputs import check_output_name, output_path
from sightsmith.support.web_server import Port, open_listener, run_app

_HOST = "127.0.0.1"


@public_function
def review(
    data: Annotated[Data, Option("A folder or a table of pictures, with labels, without, or both."), POSITIONAL],
    out: Annotated[PathLike, Option("The table of labels, for train. Give it again to continue.", "FILE.csv")],
    *,
    unlabelled: Annotated[
        PathLike | None, Option("More pictures to label. Its folders are not classes.", "DIR")
    ] = None,
    port: Port = 8001,
    list: Annotated[int | None, Option("Give the next N pictures to label, and stop.", "N", between(1, 2000))] = None,
    find_groups: FindGroups = True,
    network: NetworkOptions,
    framing: FramingOptions,
    reading: DataOptions,
    decoding: LenientDecodeOptions,
    hardware: Hardware,
) -> builtins.list[str] | None:
    """Label pictures and check labels, on a local page.

    The network's features make the suggestions. It returns at Ctrl-C or SIGTERM, or at once with the paths of `list`.
    """
    # This imports torch, which `--help` does without.
    from sightsmith.curation.labelling.session import open_session

    table = output_path(out, "--out")
    unlabelled_folder = None if unlabelled is None else Path(unlabelled).expanduser()
    listing = open_listing(data, unlabelled_folder, table, reading)

    if list is not None:
        session = open_session(LabelStore(table, listing), network, hardware, decoding, find_groups, framing)
        session.features.compute_queued()
        if session.features.misfit:
            raise session.features.misfit
        return [entry["path"] for entry in session.next_pictures(count=list)]

    # Only the page needs FastAPI, so `--list` works without the extra.
    require_extra("serve", "The review page", "fastapi", "uvicorn")
    from sightsmith.curation.labelling.app import make_app

    lock_file = table.with_name(f".{table.name}.lock")
    message_if_locked = f"Another review is writing to {table}; use its page, or stop it."
    with hold_lock(lock_file, table, message_if_locked), open_listener(_HOST, port) as listener:
        session = open_session(LabelStore(table, listing), network, hardware, decoding, find_groups, framing)
        with session.lock:
            # Deciding nothing writes the table, so a folder that cannot be written to is reported at the start.
            session.store.decide({})
        with session.features.running_in_background():
            run_app(make_app(session), listener, _HOST)

    say(f"{table} has {session.counts()['labelled']:,} labels. Next: {command_text('train', table, '--out', 'RUN')}")
    return None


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
