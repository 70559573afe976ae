"""`sightsmith review`: label pictures and check labels, on a local page."""

import builtins
import threading
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.listing import Listing
from sightsmith.datasets.finding import Data, open_data
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import Decoding
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.model.options import Hardware
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import command, say
from sightsmith.support.errors import SightsmithError, require_extra
from sightsmith.support.files import PathLike, locked
from sightsmith.support.listening import Port, listening, run
from sightsmith.support.options import ARGUMENT, Option, between, public
from sightsmith.support.outputs import check_file, output_path

HOST = "127.0.0.1"


@public
def review(
    data: Annotated[Data, Option("A folder or a table of pictures, with labels, without, or both."), ARGUMENT],
    out: Annotated[PathLike, Option("The table of labels, for train. Give it again to continue.", "FILE.csv")],
    *,
    unlabelled: Annotated[
        PathLike | None, Option("More pictures to label. Its folders are not classes.", "DIR")
    ] = None,
    port: Port = 8001,
    list: Annotated[int | None, Option("Give the next N pictures to label, and stop.", "N", between(1, 2000))] = None,
    find_groups: FindGroups = True,
    network: NetworkOptions,
    reading: DataOptions,
    decoding: Decoding,
    hardware: Hardware,
) -> builtins.list[str] | None:
    """Label pictures and check labels, on a local page.

    The network's features make the suggestions. It returns at Ctrl-C or SIGTERM, or at once with the paths of `list`.
    """
    from sightsmith.curation.labelling.session import open_session

    table, more = output_path(out, "--out"), None if unlabelled is None else Path(unlabelled).expanduser()
    pictures = _pictures(data, more, table, replace(reading, videos=False))
    if list is not None:
        session = open_session(LabelStore(table, pictures), network, hardware, decoding, find_groups)
        session.features.compute()
        return [entry["path"] for entry in session.next_pictures(list)]
    require_extra("serve", "The review page", "fastapi", "uvicorn")
    from sightsmith.curation.labelling.app import make_app

    taken = f"Another review is writing to {table}; use its page, or stop it."
    with locked(table.with_name(f".{table.name}.lock"), table, taken), listening(HOST, port) as listener:
        session = open_session(LabelStore(table, pictures), network, hardware, decoding, find_groups)
        with session.lock:
            session.book.decide({})  # the table is there from the start, or the folder cannot be written to
        worker = threading.Thread(target=session.features.compute_beside)
        worker.start()
        try:
            run(make_app(session), listener, HOST)
        finally:
            session.features.stopping.set()
            worker.join()
    say(f"{table} has {session.counts()['labelled']:,} labels. Next: {command('train', table, '--out', 'RUN')}")
    return None


def show(paths: list[str] | None) -> None:
    for path in paths or ():
        print(path)


def _pictures(data: Data, more: Path | None, table: Path, options: DataOptions) -> Listing:
    if isinstance(opened := open_data(data), ListedPictures):
        raise SightsmithError("review writes a table of paths; give a folder, a table or a DataFrame.")
    continues = isinstance(opened, Path) and opened.resolve() == table.resolve()
    check_file(output_path(table, "--out", None if continues else opened, more), "--out", ".csv")
    return Listing(opened, more, table, options)
