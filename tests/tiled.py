"""Small stand-ins for large pictures, and a tiled run of each kind on them.

A picture is grey noise within `REGION`, and blocks of any colour around it. Its label says which spots it has.
"""

from functools import cache

import numpy as np
from PIL import Image

import sightsmith

WIDTH, HEIGHT = 140, 100
REGION = (20, 10, 130, 90)
TILE = 32
FRAMING = {"region": ",".join(map(str, REGION)), "tile": TILE}
SPOT_SIDE = 8
SPOT_COLOURS = {"red": (230, 20, 20), "blue": (20, 20, 230)}

# For each case: the spots of its kinds of picture, the label for some spots, and the options that ask for the task.
CASES = {
    "good-only": ([[], [], [], ["red"]], lambda spots: "defect" if spots else "good", {"normal": "good"}),
    "classes": ([[], ["red"], ["blue"]], lambda spots: spots[0] if spots else "good", {}),
    "labels": ([[], ["red"], ["blue"], ["red", "blue"]], ";".join, {}),
    "count": ([["red"] * count for count in range(6)], len, {"numeric": True}),
}


def spotted(spots, random):
    """Return a picture with spots of these colours, and the box of each."""
    surroundings = Image.fromarray(random.integers(0, 256, (5, 7, 3), np.uint8))
    pixels = np.array(surroundings.resize((WIDTH, HEIGHT), Image.Resampling.NEAREST))
    left, top, right, bottom = REGION
    pixels[top:bottom, left:right] = random.normal(128, 12, (bottom - top, right - left, 3)).clip(0, 255)
    boxes = []
    for colour in spots:
        x = int(random.integers(left, right - SPOT_SIDE))
        y = int(random.integers(top, bottom - SPOT_SIDE))
        pixels[y : y + SPOT_SIDE, x : x + SPOT_SIDE] = SPOT_COLOURS[colour]
        boxes.append((x, y, x + SPOT_SIDE, y + SPOT_SIDE))
    return Image.fromarray(pixels), boxes


def write_case(folder, case, count=48, seed=0):
    """Write a case's pictures and their table. Return the table's path, and the spots' boxes by each picture's path."""
    kinds, label_of, _ = CASES[case]
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["path,label"]
    boxes = {}
    for number in range(count):
        spots = kinds[number % len(kinds)]
        file = folder / f"{number}.png"
        picture, boxes[str(file)] = spotted(spots, random)
        picture.save(file)
        lines.append(f"{file.name},{label_of(spots)}")
    table = folder / "labels.csv"
    table.write_text("\n".join(lines))
    return table, boxes


class TiledRuns:
    """Makes each case's data and run when a test first asks for them. Tests must not change either."""

    def __init__(self, folder, network_options):
        self.folder = folder
        self.network_options = network_options
        self.data = cache(self._write_data)
        self.run = cache(self._train)

    def options(self, case):
        return {**self.network_options, **FRAMING, **CASES[case][2], "find_groups": False}

    def _write_data(self, case):
        return write_case(self.folder / f"{case}-data", case)

    def _train(self, case):
        table, _ = self.data(case)
        return sightsmith.train(table, self.folder / case, **self.options(case)).folder
