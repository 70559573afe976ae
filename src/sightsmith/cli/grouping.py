"""`--help` with the flags in groups, the common ones first."""

from typing import Any

from typer.core import TyperCommand

from sightsmith.cli.flags import DATA_FLAGS

_TRAIN_GROUPS = {
    "Common options": "out time model max_error val resume overwrite",
    "The network": "weights size fit tune teacher unlabelled",
    "Training": "recipe epochs batch_size total_batch lr patience flip balance seed",
    "Splitting and scoring": "folds share split_seed test refuse",
    "Reading the data": " ".join([*DATA_FLAGS, "strict", "max_pixels"]),
}
_REST = "Hardware and other options"


class TrainCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {param.name: record for param in self.get_params(ctx) if (record := param.get_help_record(ctx))}
        for title, names in ({"Arguments": "data"} | _TRAIN_GROUPS | {_REST: ""}).items():
            with formatter.section(title):
                formatter.write_dl([records.pop(name) for name in names.split() or list(records)])
