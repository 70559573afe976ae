"""`sightsmith review`: label pictures and check labels, on a local page."""

import builtins
import threading
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Unpack

import torch

from sightsmith.arguments import public
from sightsmith.console import command, say
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.finding import open_data
from sightsmith.data.options import DataKeywords, DataOptions
from sightsmith.data.sources.listed import ListedPictures
from sightsmith.errors import require, require_extra
from sightsmith.files import PathLike, locked
from sightsmith.labelling.book import Book
from sightsmith.labelling.features import Features
from sightsmith.labelling.listing import Listing
from sightsmith.labelling.session import Session
from sightsmith.networks.network import Spec
from sightsmith.outputs import check_file, output_path
from sightsmith.schema import Size
from sightsmith.serving.listening import listening, run
from sightsmith.training.config import Config
from sightsmith.training.frozen import frozen_network

HOST = "127.0.0.1"
MOST_LISTED = 2000


@public
def review(
    data: PathLike,
    out: PathLike,
    *,
    unlabelled: PathLike | None = None,
    model: PathLike | dict[str, Any] | Spec = "auto",
    weights: PathLike = "auto",
    size: int | str | Size | None = None,
    port: int = 8001,
    list: int | None = None,
    device: str | torch.device | None = None,
    engine: str = "auto",
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **reading: Unpack[DataKeywords],
) -> builtins.list[str] | None:
    """Serve the page for labelling and checking, on loopback, until Ctrl-C or SIGTERM.

    Args:
        data: A folder or a table of pictures. It may have no labels at all.
        out: The CSV file that holds the labels, for `train`. If it exists, the review continues from it.
        unlabelled: A folder of more pictures to label. Its folders are not classes.
        model: The network whose features make the suggestions.
        weights: Its weights: "auto", a file, a run or `hf:REPO`.
        size: The network's input: one side, or (height, width).
        port: The port to listen on; 0 takes any that is free.
        list: Return the paths of this many pictures to label next, and start no server.
        device: "cpu", "cuda" or "mps". Default: the best present.
        engine: "auto", "eager", "onnxruntime" or "openvino".
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    require(list is None or 1 <= list <= MOST_LISTED, f"--list takes a number from 1 to {MOST_LISTED:,}.")
    asked = {"model": model, "weights": weights, "size": size, "device": device, "engine": engine}
    config = Config.parse({**asked, "tune": "head", "max_pixels": max_pixels, "workers": workers, "cache_mb": 0})
    table, more = output_path(out, "--out"), None if unlabelled is None else Path(unlabelled).expanduser()
    pictures = _pictures(Path(data).expanduser(), more, table, DataOptions.from_keywords(reading))
    if list is not None:
        session = _session(Book(table, pictures), config)
        session.features.compute()
        return [entry["path"] for entry in session.next_pictures(list)]
    require_extra("serve", "The review page", "fastapi", "uvicorn")
    from sightsmith.labelling.app import make_app

    taken = f"Another review is writing to {table}; use its page, or stop it."
    with locked(table.with_name(f".{table.name}.lock"), table, taken), listening(HOST, port) as listener:
        session = _session(Book(table, pictures), config)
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


def _pictures(data: Path, more: Path | None, table: Path, options: DataOptions) -> Listing:
    opened, continues = open_data(data), data.resolve() == table.resolve()
    check_file(output_path(table, "--out", None if continues else opened, more), "--out", ".csv")
    return Listing(data, more, table, options)


def _session(book: Book, config: Config) -> Session:
    require(book.items, "There is no picture to review; give a folder of them.")
    # Labelled and other pictures take turns, so that there are soon both a head and something to ask about.
    kinds = [[book.items[id] for id in book.order if bool(book[id].label) == labelled] for labelled in (False, True)]
    items = [item for item in chain.from_iterable(zip_longest(*kinds)) if item]
    _, extractor = frozen_network(ListedPictures(book.file, [item.example for item in items]), config)
    return Session(book, Features(book, items, extractor), config.max_pixels)
