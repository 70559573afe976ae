"""A folder to lay data out in, as people get it."""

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

KINDS = ["cat", "dog", "fox"]


_random = Random()


def picture(side=24):
    pattern = np.random.default_rng(_random.getrandbits(32)).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(pattern).resize((side, side), Image.Resampling.BICUBIC)


def encoded():
    picture().save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


class Desk:
    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.numbers = folder, capsys, count(100)
        folder.mkdir()
        _random.seed(0)

    def put(self, pattern, each=5, kinds=KINDS):
        """Gives the number and the class of each picture."""
        rows = [(next(self.numbers), kind) for kind in kinds for _ in range(each)]
        for number, kind in rows:
            (file := self.folder / pattern.format(n=number, k=kind)).parent.mkdir(parents=True, exist_ok=True)
            picture().save(file)
        return rows

    def table(self, name, header, pattern, rows):
        lines = [
            pattern.format(n=n, k=k, c=KINDS.index(k), hot=",".join(str(int(k == x)) for x in KINDS)) for n, k in rows
        ]
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text("\n".join([header] * bool(header) + lines) + "\n")

    def shard(self, name, labels, extras=()):
        with tarfile.open(self.folder / name, "w:gz" if name.endswith("gz") else "w") as archive:
            for label in labels:
                key = next(self.numbers)
                for ending, content in {
                    "jpg": encoded(),
                    "cls": str(label).encode(),
                    **dict.fromkeys(extras, b"x"),
                }.items():
                    info = tarfile.TarInfo(f"{key}.{ending}")
                    info.size = len(content)
                    archive.addfile(info, io.BytesIO(content))

    def parquet(self, name, labels):
        features = {"label": {"names": KINDS, "_type": "ClassLabel"}}
        table = pa.Table.from_pylist([{"image": {"bytes": encoded(), "path": None}, "label": n} for n in labels])
        (self.folder / name).parent.mkdir(exist_ok=True)
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(table.replace_schema_metadata(metadata), self.folder / name, row_group_size=4)

    def finds(self, data="", warns=None, flags=None, **expected):
        self.capsys.readouterr()
        found = sightsmith.data(self.folder / data, **flags or {})
        found["labelled"], said = found["train"] + found["validation"], self.capsys.readouterr().err
        assert {key: found[key] for key in ["classes", *expected]} == {"classes": KINDS, **expected}
        assert warns in said if warns else "Warning" not in said
        return found

    def refuses(self, message, data="", **flags):
        with pytest.raises(SightsmithError, match=message):
            sightsmith.data(self.folder / data, **flags)
