"""The record of a run's epochs: a line on the terminal, history.json, and TensorBoard if asked."""

from typing import Any

from sightsmith.console import clock, say
from sightsmith.files import write_json
from sightsmith.training.run_dir import RunDir


def record_epoch(run: RunDir, history: list[dict[str, Any]], epochs: int | None, tensorboard: bool) -> None:
    row = history[-1]
    parts = [
        f"Epoch {row['epoch']}" + (f"/{epochs}" if epochs else ""),
        "no step had a finite loss" if row["train_loss"] is None else f"loss {row['train_loss']:.3f}",
        f"validation {row['val_score']:.1%}",
        f"averaged {row['averaged_score']:.1%}" if "averaged_top1" in row else "",
        f"{row['skipped_steps']} steps skipped as not finite" if row["skipped_steps"] else "",
        clock(row["seconds"]),
        "best" if row["best"] else "",
    ]
    say("  ".join(filter(None, parts)))
    write_json(run.history, history)
    if tensorboard:
        from torch.utils.tensorboard import SummaryWriter

        # Purging drops what a killed run logged beyond its checkpoint.
        with SummaryWriter(run.tensorboard, purge_step=row["step"]) as writer:
            for name in row.keys() - {"step", "best", "stage"}:
                if row[name] is not None:
                    writer.add_scalar(name, row[name], row["step"])
