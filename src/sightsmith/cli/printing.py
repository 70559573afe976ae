"""Results, on standard output."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sightsmith.cli.columns import table
from sightsmith.cli.formats import predictions
from sightsmith.console import amount, chance, command, is_main_process, printable
from sightsmith.errors import some
from sightsmith.evaluation.target_words import outcome, promise
from sightsmith.files import read_json

if TYPE_CHECKING:
    from sightsmith.workflows.demo import Demo
    from sightsmith.workflows.explain import Explanation

_MAX_CLASS_ROWS = 50
_MAX_FINDINGS = 20


def headline(title: str, scores: dict[str, Any]) -> None:
    if "map" in scores:
        figures = f"mAP {scores['map']:.1%}, F1 {scores['f1']:.1%}"
    else:
        supports = [row["support"] for row in scores["per_class"].values() if row["support"]]
        figures = f"top-1 {scores['top1']:.1%}"
        figures += " (95% interval {:.1%} to {:.1%})".format(*scores["top1_interval"])
        figures += f", top-5 {scores['top5']:.1%}" if len(scores["per_class"]) > 5 else ""
        figures += (
            f", balanced accuracy {scores['balanced_accuracy']:.1%}" if max(supports) > 1.2 * min(supports) else ""
        )
    groups = f" in {scores['groups']:,} groups" if scores.get("groups", scores["count"]) < scores["count"] else ""
    print(f"{title}: {figures} on {scores['count']:,} pictures{groups}")


def metrics(title: str, scores: dict[str, Any]) -> None:
    headline(title, scores)
    left_out = {
        "unreadable": len(scores["skipped"]),
        "excluded": scores.get("excluded", 0),
        "of unknown classes": sum(scores["unknown_classes"].values()),
    }
    if any(left_out.values()):
        print("Left out: " + ", ".join(f"{count:,} {kind}" for kind, count in left_out.items() if count))
    if scores.get("review") and "more_pictures" not in scores["review"]:
        print(outcome(scores["review"]))
    classes = list(scores["per_class"].items())
    if len(classes) > _MAX_CLASS_ROWS:
        print(f"The weakest of {len(classes):,} classes; the JSON has them all.")
        classes = sorted(classes, key=lambda item: (not item[1]["support"], item[1]["f1"]))[:_MAX_CLASS_ROWS]
    rows = [
        (
            name,
            *(
                f"{row[key]:.1%}" if row["support"] or (row.get("claimed") and key != "recall") else "-"
                for key in ("precision", "recall", "f1")
            ),
            row["support"],
        )
        for name, row in classes
    ]
    print()
    table(("class", "precision", "recall", "F1", "pictures"), rows, "<>>>>")


def training_result(run: Path) -> None:
    if not is_main_process():
        return
    scores = read_json(run / "metrics.json")
    source = "the head on frozen features" if scores["weights"] == "head" else f"epoch {scores['epoch']}"
    title = f"Validation ({source}{', averaged' if scores['weights'] == 'averaged' else ''})"
    parts, whole = {title: scores}, scores.get("held_out", scores)
    if whole["count"] > scores["count"]:
        parts["Held out (validation and cross-validation)"] = scores | whole
    *others, last = (parts | ({"Test": scores["test"]} if "test" in scores else {})).items()
    for other in others:
        headline(*other)
    metrics(*last)
    if scores.get("review"):
        print(f"\n{promise(scores['review'])}")
    if teacher := scores.get("teacher"):
        rows = [
            (name, f"{of['score']:.1%}", amount(of["parameters"]), f"{1000 * of['seconds']:.1f} ms")
            for name, of in ((f"teacher ({teacher['name']})", teacher), ("student", teacher["student"]))
        ]
        print()
        table(("model", "validation", "parameters", "a picture"), rows, "<>>>")
    if folds := scores.get("folds"):
        name, crossed = ("mAP", folds["map"]) if "map" in folds else ("top-1", folds["top1"])
        spread = f"{crossed['mean']:.1%}, standard deviation {crossed['deviation']:.1%}"
        print(f"\n{len(crossed['each'])} folds: {name} {spread}")
    print(f"\nThe report is {printable(run / 'report.html')}")
    print(f"Next: {printable(command('predict', run, 'PHOTO_OR_FOLDER'))}")


def calibration(result: dict[str, Any]) -> None:
    print(
        f"From {result['count']:,} held-out pictures: the temperature is {result['temperature']:.2f}, "
        f"and {result['refuse']:.1%} of ordinary pictures are called unknown."
    )
    print(promise(result) if result["max_error"] else "No error target is set; --max-error 5% sets one.")


def comparison(result: dict[str, Any]) -> None:
    runs, groups = result["runs"], f" in {result['groups']:,} groups" * (result["groups"] < result["count"])
    source = (
        "each answered by a model that had not seen it" if result["pictures"] == "held out" else "that trained no run"
    )
    print(f"On {result['count']:,} pictures{groups}, {source}:\n".replace(", that", " that"))
    rows = [
        (
            run["run"],
            f"{run['top1']:.1%}",
            "{:.1%} to {:.1%}".format(*run["top1_interval"]),
            amount(run["parameters"]),
            f"{run['bytes'] / 1e6:.1f} MB" if run["bytes"] else "-",
            f"{1000 * run['seconds']:.1f} ms",
        )
        for run in runs
    ]
    score = "wholly right" if result["multi_label"] else "top-1"
    table(("run", score, "95% interval", "parameters", "size", "a picture"), rows, "<>>>>>")
    for pair in result["differences"]:
        points, low, high = (f"{100 * value:+.1f}" for value in (pair["difference"], *pair["interval"]))
        verdict = ("better" if pair["difference"] > 0 else "worse") if pair["resolved"] else "not resolved"
        print("\n" + printable(f"{pair['run']} against {pair['than']}: {points} points ({low} to {high}), {verdict}."))
        for kind in ("gained", "lost"):
            if changes := [f"{c['class']} {c['change']:+} of {c['count']:,}" for c in pair[kind]]:
                print(printable(f"  {kind.capitalize()}: {some(changes)}"))
    if result["settings"]:
        print()
        settings = [(key, *("-" if v is None else v for v in values)) for key, values in result["settings"].items()]
        table(("setting", *(run["run"] for run in runs)), settings, "<" * (len(runs) + 1))


def data(result: dict[str, Any]) -> None:
    print(*map(printable, result["layout"]), sep="\n")
    splits, classes = [name for name in ("train", "validation", "test") if result[name]], result["counts"]
    rows = [[name, *(f"{counts[split]:,}" for split in splits)] for name, counts in classes.items()]
    more = [[f"and {len(rows) - _MAX_CLASS_ROWS:,} more", *[""] * len(splits)]] * (len(rows) > _MAX_CLASS_ROWS)
    total = ["(all pictures)", *(f"{result[split]:,}" for split in splits)]
    print()
    table(("class", *splits), [*rows[:_MAX_CLASS_ROWS], *more, total], "<" + ">" * len(splits))
    print(f"\n{len(classes):,} classes" + ", and several labels to a picture" * result["multi_label"] + ".")
    print(f"Independent groups among the training and validation pictures: {result['groups']:,}")
    print(f"Pictures without a label, which are set aside: {result['unlabelled']:,}")
    least, usual, greatest = (_size(result["sizes"][key]) for key in ("least", "median", "greatest"))
    print(f"Height by width, of {result['sizes']['count']:,} pictures: {least} to {greatest}, usually {usual}")
    by_reason = defaultdict(list)
    for entry in result["left_out"]:
        by_reason[entry["reason"]].append(entry["path"])
    print(f"Left out: {len(result['left_out']):,}" + " (--json lists all)" * bool(by_reason))
    for reason, paths in sorted(by_reason.items(), key=lambda item: -len(item[1]))[:_MAX_FINDINGS]:
        print(printable(f"  {some(paths, 2)}: {reason}"))


def demo(result: "Demo") -> None:
    metrics("Test", result.metrics)
    print()
    predictions(result.predictions, "table", 2)
    print(f"\nThe model is in {printable(result.run)}.")
    print(f"Next, with a folder for each class: {command('train', 'YOUR_PHOTOS', '--out', 'runs/mine')}")


def exported(result: dict[str, Any]) -> None:
    rows = [
        (
            name,
            f"{form['agreement']:.1%}",
            "-" if form["top1"] is None else f"{form['top1']:.1%}",
            f"{form['bytes'] / 1e6:.1f} MB",
            f"{1000 * form['seconds']:.1f} ms",
        )
        for name in ("fp32", "int8")
        if (form := result.get(name))
    ]
    print(f"Checked in bare ONNX Runtime on {result['count']:,} {result['pictures']} pictures:\n")
    table(("form", "predict's label", "top-1", "size", "a picture"), rows, "<>>>>")
    print()
    for engine, found in result["engines"].items():
        verdict = (
            "agrees" if found["agrees"] else f"cannot run it ({found['error']})" if "error" in found else "differs"
        )
        hint = "" if found["agrees"] or result["fixed_size"] else "; --fixed-size leaves out the resize that it lacks"
        print(printable(f"{engine} {verdict}{hint}."))
    print(f"\nNext: {printable(command('predict', result['file'], 'PHOTO_OR_FOLDER'))}")


def packed(folder: Path) -> None:
    print(f"Next: {printable(command('train', folder, '--out', 'RUN'))}")


def explanations(results: Sequence["Explanation"]) -> int:
    """Returns how many inputs failed."""
    rows = [
        (r.path, "-", "-", f"error: {r.error}") if r.error else (r.path, r.label, f"{r.probability:.1%}", r.file)
        for r in results
    ]
    table(("path", "label", "probability", "heat map"), rows, "<<><")
    return sum(result.error is not None for result in results)


def audit(result: dict[str, Any]) -> None:
    def part(title: str, header: Sequence[str], rows: Sequence[Sequence[object]], align: str) -> None:
        more = f" (the first {_MAX_FINDINGS}; --json lists all)" if len(rows) > _MAX_FINDINGS else ""
        print(f"\n{title}: {len(rows):,}{more}")
        if rows:
            table(header, rows[:_MAX_FINDINGS], align)

    print(f"{result['count']:,} readable pictures")
    splits = list(next(iter(result["classes"].values()), {}))
    classes = sorted(
        ([name, *counts.values()] for name, counts in result["classes"].items()), key=lambda row: sum(row[1:])
    )
    part("Classes", ("class", *(splits if len(splits) > 1 else ["pictures"])), classes, "<" + ">" * len(splits))
    part("Unreadable files", ("path", "cause"), list(result["errors"].items()), "<<")
    kinds = {"identical": "exact_duplicates", "across splits": "across_splits", "across classes": "across_classes"}
    firsts = {kind: {family[0] for family in result[key]} for kind, key in kinds.items()}
    families = [(", ".join(k for k in kinds if f[0] in firsts[k]) or "alike", some(f, 3)) for f in result["duplicates"]]
    part("Sets of copies", ("kind", "paths"), sorted(families, key=lambda row: "across" not in row[0]), "<<")
    if result["labels_judged_by"]:
        issues = [
            (i["path"], i["label"] or "(none)", i["suggested"] or "(none)", chance(i["doubt"]))
            for i in result["label_issues"]
        ]
        part("Labels in doubt", ("path", "label", "suggested", "doubt"), issues, "<<<>")
        wrong = f"About {result['wrong_labels']:,}" if result["wrong_labels"] else "Hardly any"
        print(f"{wrong} of all the labels seem wrong; `sightsmith review` lets you check them.")
    part("Oddities", ("path", "note"), [(oddity["path"], oddity["note"]) for oddity in result["oddities"]], "<<")
    if written := result.get("written"):
        reasons = Counter(entry["reason"] for entry in written["left_out"])
        kept = f"{written['count']:,} pictures" + ", whose labels were not judged" * (not result["labels_judged_by"])
        print(f"\n{printable(written['file'])} has {kept}." + " Left out:" * bool(reasons))
        for reason, count in reasons.items():
            paths = some((entry["path"] for entry in written["left_out"] if entry["reason"] == reason), 3)
            print(printable(f"  {count:,}, {reason}: {paths}"))


def studies(listed: list[dict[str, Any]]) -> None:
    table(("study", "rows", "question"), [(s["name"], len(s["rows"]), s["question"]) for s in listed], "<><")
    print(f"\nNext: {command('study', 'NAME', '--data', 'PHOTOS', '--out', 'DIR', '--time', '1h')}")


def study(results: dict[str, Any], folder: Path) -> None:
    rows = [
        (
            row["name"],
            amount(row["parameters"]),
            amount(row["multiply_adds"]),
            f"{row['mean']:.1%}" + (f" ± {100 * row['reach']:.1f}" if row["reach"] is not None else ""),
            "-" if row["paper_top1"] is None else f"{row['paper_top1']}%",
        )
        for row in results["rows"]
    ]
    table(("row", "parameters", "multiply-adds", "top-1 here", "the paper's"), rows, "<>>>>")
    if results["claims"]:
        print()
        table(("the claim", "verdict"), [(claim["text"], claim["verdict"]) for claim in results["claims"]], "<<")
    print(f"\nThe page is {printable(folder / 'report.html')}")


def catalogue(models: list[dict[str, Any]]) -> None:
    rows = [
        (
            model["name"],
            amount(model["parameters"]),
            amount(model["multiply_adds"]),
            _size(model["size"]),
            "yes" if model["public_weights"] else "no",
            _paper(model),
        )
        for model in models
    ]
    table(
        ("model", "parameters", "multiply-adds", "input", "public weights", "the paper's top-1"),
        rows,
        "<>>><<",
    )
    print("\nCounted with 1,000 classes and no auxiliary head. Accuracies are the papers' own, on ImageNet.")


def model(model: dict[str, Any]) -> None:
    cost = f"{amount(model['parameters'])} parameters, {amount(model['multiply_adds'])} multiply-adds"
    print(f"{printable(model['name'])}: {cost} at {_size(model['size'])}")
    print(f"The paper's top-1: {_paper(model)}. Public weights: {model['public_weights'] or 'none'}.\n")
    rows = [
        (
            stage["name"],
            _size(stage["grid"]),
            stage["width"],
            amount(stage["parameters"]),
            "-" if stage["share"] is None else f"{stage['share']:.1%}",
        )
        for stage in model["stages"]
    ]
    table(("stage", "grid", "width", "parameters", "share of cost"), rows, "<>>>>")
    for note in model["notes"]:
        print(f"\nNote: {note}")


def _size(size: int | list[int]) -> str:
    return str(size) if isinstance(size, int) else f"{size[0]}x{size[1]}"


def _paper(model: dict[str, Any]) -> str:
    note = f" ({model['paper_note']})" if model["paper_note"] else ""
    return f"{model['paper_top1']}%{note}" if model["paper_top1"] else "-"
