"""A user's own code: importing the files that `--import` names, and the advice for a plain `nn.Module`.

Only the user names a file to import. No stored file does, so opening a model never runs code.
"""

import sys
import traceback
from collections.abc import Iterable
from contextlib import redirect_stdout
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path

from sightsmith.support.errors import SightsmithError, WrongArgument, first_line, require
from sightsmith.support.files import PathLike
from sightsmith.support.formatting import command_text

_WRAPPING_LINES = """
import copy
import torch
import sightsmith

class Wrapped(sightsmith.ModuleSpec):
    def module(self):
        return copy.deepcopy(module)  # yours, which gives N×C features or an N×C×H×W map

spec = Wrapped(size=(224, 224), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))  # the input that it expects
torch.save(spec.build(1).state_dict(), "wrapped.pt")
classifier = sightsmith.train(data, model=spec, weights="wrapped.pt")
"""

_imported_files: list[Path] = []


def import_files(files: Iterable[PathLike]) -> None:
    """Import the user's Python files, in order, and remember them for printed commands and for worker processes."""
    _imported_files.clear()
    for file in dict.fromkeys(Path(file).expanduser() for file in files):
        _import_file(file)
        _imported_files.append(file)


def imported_files() -> list[Path]:
    """Return the files that `--import` has named."""
    return list(_imported_files)


def next_command_text(*words: object) -> str:
    """Return a command to suggest in the terminal, with this command's `--import` flags. It must never be stored."""
    flags = [word for file in _imported_files for word in ("--import", file)]
    return command_text(*words, *flags)


def refuse_module(value: object, argument: str) -> None:
    """Refuse an `nn.Module` that is given as a model, and say what to give in its place."""
    torch = sys.modules.get("torch")  # If it is not imported, no module has been made.
    if torch is None or not isinstance(value, torch.nn.Module):
        return

    problem = f"{argument} cannot be an nn.Module, since a model is stored without its code"
    if type(value).__module__.startswith("sightsmith."):
        raise WrongArgument(
            f"{problem}; save its state_dict() as `weights`, and give the name or spec that `create_model` took."
        )
    raise WrongArgument(
        f"{problem}; wrap it in these lines, which keep its weights.\n{_WRAPPING_LINES}\n"
        "A function that takes a network by name takes `spec`, with the same `weights`, and one that takes a run takes "
        "`classifier`. Another program opens the run once it has defined `Wrapped` too."
    )


def _import_file(file: Path) -> None:
    """Import one file by its module's name, so that its classes can be pickled and its neighbours found."""
    require(file.is_file(), f"There is no file {file} to import; check the path.")
    require(file.suffix == ".py", f"--import takes a Python file, whose name ends in .py, not {file}.")
    require("." not in file.stem, f"Python cannot import {file}, whose name has two dots; rename it.")

    path = file.absolute()
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():  # The file is part of a package.
        root = root.parent
    parts = path.relative_to(root).with_suffix("").parts

    # The folders come last, so that a file which happens to lie there never takes a library's place.
    for folder in (path.parent, root):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    invalidate_caches()
    _check_name_is_free(parts[0], path if len(parts) == 1 else root / parts[0] / "__init__.py", file)

    try:
        with redirect_stdout(sys.stderr):  # Standard output is kept for results, which may be JSON.
            import_module(".".join(parts).removesuffix(".__init__"))
    except SystemExit as error:
        raise SightsmithError(
            f"{_location(error, file)} ends the program while it is imported; "
            'put what it does as a script under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:  # The user's code may fail in any way.
        raise SightsmithError(f"Cannot import {_location(error, file)}: {_describe(error)}.") from error


def _check_name_is_free(name: str, expected_origin: Path, file: Path) -> None:
    """Refuse a file if Python would import another module by its name."""
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = getattr(find_spec(name), "origin", None)
    require(
        origin and Path(origin).resolve() == expected_origin.resolve(),
        f"Cannot import {file}, since Python has another module called '{name}'; rename yours.",
    )


def _location(error: BaseException, file: Path) -> str:
    """Return the file's name, with the last of its lines that led to the error."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    lines = [line for name, line in places if Path(name).resolve() == file.resolve()]
    return f"{file}, line {lines[-1]}" if lines else str(file)


def _describe(error: Exception) -> str:
    """Return an error's type and the first line of its message."""
    kind = type(error).__name__
    return f"{kind}: {first_line(error)}" if str(error).strip() else kind
