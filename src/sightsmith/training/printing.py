"""What `sightsmith train` prints at its end: the scores of a finished run, or the plan of a dry run."""

from typing import Any

from sightsmith.evaluation.score import scores_of
from sightsmith.evaluation.verdict import held_out_promise, shrinking_advice
from sightsmith.model.zero_shot import ZERO_SHOT_KEY, unmeasured_verdict
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import print_table, printable
from sightsmith.support.formatting import abbreviate_count, cost_text, size_text
from sightsmith.support.own_code import next_command_text
from sightsmith.tasks.task import Task

_MAX_CLASS_ROWS = 20
_WHAT_IS_TRAINED = {
    "head": "a head on the frozen network",
    "all": "the whole network",
    "auto": "a head, and then the whole network if the time allows",
}


def print_plan(plan: dict[str, Any]) -> None:
    """Print the plan that a dry run has returned, as a table."""
    picture_counts = [f"{count:,} {split}" for split, count in plan["pictures"].items() if count]
    rows = [
        ("network", f"{plan['model']} at {size_text(plan['size'])}, from {plan['weights'] or 'scratch'}"),
        ("pictures", ", ".join(picture_counts)),
        ("trained", _WHAT_IS_TRAINED[plan["tune"]]),
    ]
    if recipe := plan["recipe"]:
        rows.append(("recipe", f"{recipe['optimizer']} at {recipe['lr']:g}, {recipe['schedule']} schedule"))
        rows.append(("length", f"{plan['steps']:,} steps" if plan["steps"] else "as long as the time allows"))
    rows.append(("device", f"{plan['device']}, in {plan['precision']}"))
    rows.append(("estimate", cost_text(plan["seconds"], plan["bytes"])))
    if plan["device_bytes"]:
        rows.append(("on each GPU", f"about {plan['device_bytes'] / 1e9:.1f} GB"))
    print_table(("the plan", ""), rows, "<<")


def print_results(run: RunDir, task: Task) -> None:
    """Print the score that counts most, where the report is, and the command to try next. The report has the rest."""
    metrics = run.read_metrics()
    scores = scores_of(metrics)
    if scores:
        heading, score, _ = scores[-1]
        score.show(heading, classes=False)
    if review := metrics.get("review"):
        print("\n" + printable(held_out_promise(review)))
    if teacher := metrics.get("teacher"):
        _print_teacher_and_student(teacher)
    if folds := metrics.get("folds"):
        _print_folds(folds, task)

    if scores:
        if advice := shrinking_advice(metrics, score):
            print(f"\n{advice}")
    elif verdict := unmeasured_verdict(metrics, run.folder):
        _print_answer_counts(metrics[ZERO_SHOT_KEY]["answers"])
        print()
        for line in verdict.lines:
            print(printable(line))
    else:
        print("The model has no score, as no picture was held out.")
    if "words_advice" in metrics:
        print(f"\n{metrics['words_advice']}")
    if scores or ZERO_SHOT_KEY in metrics:
        print(f"\nThe report is {printable(run.report)}")
    print(f"Next: {printable(next_command_text('predict', run.folder, 'PHOTO_OR_FOLDER'))}")


def _print_answer_counts(counts: dict[str, int]) -> None:
    """Print how many of its unlabelled pictures a model has given each class. The counts are in falling order."""
    total = sum(counts.values())
    if len(counts) > _MAX_CLASS_ROWS:
        print(f"The commonest of {len(counts):,} classes; the report has them all.")
    rows = [(name, f"{count:,}", f"{count / total:.1%}") for name, count in counts.items()]
    print_table(("its answer", "pictures", "share"), rows[:_MAX_CLASS_ROWS], "<>>")


def _print_teacher_and_student(teacher: dict[str, Any]) -> None:
    """Print a table that compares the score, the size and the speed of the two models."""
    figures_by_model = {f"teacher ({teacher['name']})": teacher, "student": teacher["student"]}
    rows = []
    for name, figures in figures_by_model.items():
        milliseconds = 1000 * figures["seconds"]
        rows.append(
            (name, f"{figures['score']:.1%}", abbreviate_count(figures["parameters"]), f"{milliseconds:.1f} ms")
        )
    print()
    print_table(("model", "validation", "parameters", "a picture"), rows, "<>>>")


def _print_folds(folds: dict[str, Any], task: Task) -> None:
    """Print the mean and the spread of the task's main metric over the folds of cross-validation."""
    words = task.telling.words
    summary = folds[task.scoring.summary_metrics[0]]
    mean = words.main_metric_pattern.format(summary["mean"])
    deviation = words.main_metric_pattern.format(summary["deviation"])
    print(f"\n{len(summary['each'])} folds: {words.main_metric_name} {mean}, standard deviation {deviation}")
