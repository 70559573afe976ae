"""The `desk` fixture: a folder in which a test lays out a data set, and then checks how sightsmith reads it."""

import io
import json
import tarfile
from itertools import count
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import sightsmith
from sightsmith import SightsmithError

KINDS = ["cat", "dog", "fox"]  # the default classes

_random = Random()  # Each desk seeds it, so that a test always gets the same pictures.


def picture(side=24):
    """Return a new picture of a smooth random pattern."""
    pattern = np.random.default_rng(_random.getrandbits(32)).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(pattern).resize((side, side), Image.Resampling.BICUBIC)


def encoded():
    """Return a new picture as the bytes of a JPEG file."""
    stream = io.BytesIO()
    picture().save(stream, "JPEG")
    return stream.getvalue()


class Desk:
    """A folder with methods that write data into it, and that check what `sightsmith.data` makes of that."""

    def __init__(self, folder, capsys):
        self.folder = folder
        self._capsys = capsys
        self._numbers = count(100)
        folder.mkdir()
        _random.seed(0)

    def put(self, pattern, each=5, kinds=KINDS):
        """Write `each` pictures of every class, and return the number and the class of each.

        In the `pattern` of their paths, {n} stands for the picture's number and {k} for its class.
        """
        rows = [(next(self._numbers), kind) for kind in kinds for _ in range(each)]
        for number, kind in rows:
            file = self.folder / pattern.format(n=number, k=kind)
            file.parent.mkdir(parents=True, exist_ok=True)
            picture().save(file)
        return rows

    def table(self, name, header, pattern, rows):
        """Write a table with a line for each of the `rows` that `put` returned, below the header if there is one.

        Beside {n} and {k}, the `pattern` of a line may have {c} for the class's index and {hot} for one-hot cells.
        """
        lines = [header] if header else []
        for number, kind in rows:
            one_hot = ",".join("1" if other == kind else "0" for other in KINDS)
            lines.append(pattern.format(n=number, k=kind, c=KINDS.index(kind), hot=one_hot))
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_text("\n".join(lines) + "\n", "utf-8")

    def shard(self, name, labels, extras=()):
        """Write a WebDataset shard with a sample for each label. `extras` are the extensions of further members."""
        with tarfile.open(self.folder / name, "w:gz" if name.endswith("gz") else "w") as archive:
            for label in labels:
                key = next(self._numbers)
                members = {"jpg": encoded(), "cls": str(label).encode(), **dict.fromkeys(extras, b"x")}
                for extension, content in members.items():
                    info = tarfile.TarInfo(f"{key}.{extension}")
                    info.size = len(content)
                    archive.addfile(info, io.BytesIO(content))

    def parquet(self, name, labels):
        """Write a Parquet file as Hugging Face does, with a picture for each class index in `labels`."""
        features = {"label": {"names": KINDS, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        rows = [{"image": {"bytes": encoded(), "path": None}, "label": label} for label in labels]
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(metadata), file, row_group_size=4)

    def finds(self, data="", warns=None, flags=None, **expected):
        """Check that the summary of the data has the expected values, and return it.

        The classes are expected to be the default ones unless they are given. `labelled` is the number of training and
        validation pictures. The output must have the text `warns`, or else no warning at all.
        """
        self._capsys.readouterr()
        summary = sightsmith.data(self.folder / data, **(flags or {}))
        stderr = self._capsys.readouterr().err
        summary["labelled"] = summary["train"] + summary["validation"]

        expected = {"classes": KINDS, **expected}
        assert {key: summary[key] for key in expected} == expected
        if warns:
            assert warns in stderr
        else:
            assert "Warning" not in stderr
        return summary

    def refuses(self, message, data="", **flags):
        """Check that reading the data fails with an error that matches the regular expression `message`."""
        with pytest.raises(SightsmithError, match=message):
            sightsmith.data(self.folder / data, **flags)
