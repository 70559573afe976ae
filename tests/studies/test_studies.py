import json
from itertools import combinations

import pytest
from helpers import TINY_TOML, assert_same_weights, read, write_pictures

import sightsmith
from sightsmith import SightsmithError
from sightsmith.studies import scheduling
from sightsmith.studies.arms import FixedChoices, build_arms, common_recipe
from sightsmith.studies.definition import Claim, read_study
from sightsmith.studies.report import write_study_report
from sightsmith.studies.verdicts import (
    AGREES,
    DISAGREES,
    UNDER_TRAINED,
    UNRESOLVED,
    interval_half_width,
    is_loss_still_falling,
    judge_claim,
    smallest_resolvable_effect,
)
from sightsmith.training.plan import Batching

NAMES = [study["name"] for study in sightsmith.list_studies()]
OWN_PATHS = ("coatnet-layouts", "coatnet-transfer", "inception-crops")  # the others differ only in their networks
OWN = f"""
[model]
{TINY_TOML}
[recipe]
batch_size = 8

[[rows]]
name = "<b>all|</b>"
paper_top1 = 80.0

[[rows]]
name = "a quarter"
share = 0.25
paper_top1 = 70.0

[[claims]]
text = "More data helps"
row = "<b>all|</b>"
than = "a quarter"
"""


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("few"), {"red": 3, "blue": 3})


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.toml").write_text(OWN)
    return tmp_path / "own.toml"


@pytest.mark.parametrize("name", [pytest.param(n, marks=[] if n in OWN_PATHS else pytest.mark.slow) for n in NAMES])
def test_every_study_runs(few, tmp_path, name, monkeypatch):
    monkeypatch.setattr("sightsmith.studies.estimate.TimeEstimator._picture_seconds", lambda *_: 0.01)
    options = {"pretrain_data": few} if name == "coatnet-transfer" else {}
    results = sightsmith.study(name, few, tmp_path, seeds=1, epochs=1, **options)
    assert results == read(tmp_path / "results.json")
    assert [row["name"] for row in results["rows"]] == [row.name for row in read_study(name).rows]
    assert all(row["parameters"] > 1e5 < row["multiply_adds"] and len(row["top1"]) == 1 for row in results["rows"])
    for claim in results["claims"]:
        assert claim["verdict"] == (UNDER_TRAINED if claim["measure"] in ("gap", "train_loss") else UNRESOLVED)
    runs = {"inception-crops": 4, "coatnet-transfer": 4}.get(name, len(results["rows"]))
    assert len(list(tmp_path.glob("runs/*/*/model.json"))) == runs
    assert ("pictures, then 1 of fine-tuning" in (tmp_path / "results.md").read_text("utf-8")) == bool(options)
    assert all(row["pretraining_still_falling"] == bool(options) for row in results["rows"])
    for file in tmp_path.glob("runs/*/*/*"):  # some gigabytes, over all the studies
        file.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["small", "paper"])
def test_rows_differ_and_keep_the_papers_conditions(scale):
    assert len(NAMES) == 12
    size = (32, 32) if scale == "small" else None
    arms = {name: build_arms(read_study(name, scale), size, 10, FixedChoices("fast")) for name in NAMES}
    for rows in arms.values():
        facts = [(arm.training, arm.settings.crops, arm.settings.ensemble) for arm in rows]
        assert all(first != second for first, second in combinations(facts, 2))
        assert len({Batching.of(arm.training.recipe, 1_281_167, 1).total_batch for arm in rows}) == 1

    def spread(name, key):
        return max(arm.cost[key] for arm in arms[name]) / min(arm.cost[key] for arm in arms[name])

    assert spread("coatnet-layouts", "parameters") <= 1.2
    assert spread("inception-principles", "multiply_adds") <= 1.1
    if scale == "paper":
        assert [arm.training.spec.size[0] for arm in arms["inception-resolution"]] == [299, 151, 79]
        assert arms["coatnet-transfer"][0].training.spec.size == (384, 384)


@pytest.mark.parametrize(
    ("relation", "ours", "verdict"),
    [
        ("above", [0.80, 0.81, 0.82], AGREES),
        ("below", [0.80, 0.81, 0.82], DISAGREES),
        ("above", [0.68, 0.72, 0.76], UNRESOLVED),
        ("above", [0.99], UNRESOLVED),
        ("level", [0.701, 0.702, 0.700], AGREES),
        ("level", [0.68, 0.70, 0.72], UNRESOLVED),
        ("not-below", [0.60, 0.61, 0.60], DISAGREES),
    ],
)
def test_verdicts(relation, ours, verdict):
    claim = Claim(text="", row="a", than="b", relation=relation)
    assert judge_claim(claim, ours, [0.700, 0.701, 0.702], 1e-4)["verdict"] == verdict


def test_rows_take_their_own_recipe_only_if_they_all_have_the_same():
    names = "inception-reduction", "coatnet-ablations", "coatnet-layouts", "families"
    assert [common_recipe(read_study(name)) for name in names] == ["quick", "fast-whitened", "fast", "fast"]


def test_repeats_space_the_validations_and_leave_the_epochs_as_passes(own, colours, tmp_path):
    own.write_text(OWN.replace("batch_size = 8", "batch_size = 8\nrepeats = 2"))
    results = sightsmith.study(own, colours, tmp_path / "out", seeds=1, epochs=4)
    assert (results["steps"], results["epochs"]) == (24, 4)
    assert [[point[0] for point in row["curve"]] for row in results["rows"]] == [[12, 24]] * 2
    assert "still falling fast in" in (tmp_path / "out/results.md").read_text("utf-8")


def test_intervals():
    assert interval_half_width([1, 2, 3]) == pytest.approx(4.3027 / 3**0.5, abs=1e-4)
    one_picture = judge_claim(Claim(text="", row="a", than="b"), [1.0] * 3, [0.95] * 3, 0.05)
    assert one_picture["verdict"] == UNRESOLVED


def test_pairs_resolve_what_the_seeds_own_spread_would_hide():
    claim = Claim(text="", row="a", than="b")
    assert judge_claim(claim, [0.62, 0.721, 0.819], [0.60, 0.70, 0.80], 1e-4)["verdict"] == AGREES
    assert interval_half_width([0.7] * 3, 0.005) == pytest.approx(4.3027 * 0.005 / 3**0.5, rel=1e-3)
    assert (
        smallest_resolvable_effect(2000, 3) == pytest.approx(0.0248, abs=1e-4)
        and smallest_resolvable_effect(2000, 1) is None
    )


def test_capacity_is_not_judged_while_the_loss_falls_fast():
    falling, settled = ([[n, 0, loss] for n, loss in enumerate(c, 1)] for c in ([2, 1.5, 1], [1, 0.2, 0.15]))
    assert is_loss_still_falling(falling, 10) and not is_loss_still_falling(settled, 10)
    assert not is_loss_still_falling([[1, 0, 4.0], [2, 0, 2.1], [3, 0, 2.0]], 10)  # with auxiliary heads' losses in it
    for measure, verdict in {"train_loss": UNDER_TRAINED, "gap": UNDER_TRAINED, "top1": AGREES}.items():
        claim = Claim(text="", row="a", than="b", measure=measure)
        assert judge_claim(claim, [0.9] * 3, [0.5] * 3, 1e-3, still_falling=True)["verdict"] == verdict


def test_capacity_is_not_judged_on_pictures_that_both_rows_know_by_heart(own, colours, tmp_path, monkeypatch):
    own.write_text(OWN + 'measure = "train_loss"')
    monkeypatch.setattr("sightsmith.studies.results.is_loss_still_falling", lambda *_: False)
    results = sightsmith.study(own, colours, tmp_path / "out", seeds=1, epochs=12)
    assert [row["train_top1"] for row in results["rows"]] == [[1], [1]]
    assert "need more pictures than the rows can learn" in (tmp_path / "out/results.md").read_text("utf-8")
    for measure, verdict in {"train_loss": UNRESOLVED, "gap": AGREES, "top1": AGREES}.items():
        claim = Claim(text="", row="a", than="b", measure=measure)
        found = judge_claim(claim, [0.9] * 3, [0.5] * 3, 1e-3, memorised=True)
        assert (found["verdict"], found["seeds_needed"]) == (verdict, None)


def test_ten_rows_differ_in_the_legend_and_read_on_a_phone(own, colours, tmp_path, page):
    results = sightsmith.study(own, colours, tmp_path, seeds=1, epochs=1)
    write_study_report(tmp_path, results | {"rows": [results["rows"][0] | {"name": f"row {n}"} for n in range(10)]})
    page.goto((tmp_path / "report.html").as_uri())
    looks = """selector => [...document.querySelectorAll("#curves figure:first-child " + selector)].map(part =>
        [getComputedStyle(part).color, getComputedStyle(part.querySelector("polyline")).strokeDasharray].join())"""
    assert page.evaluate(looks, ".key") == page.evaluate(looks, "g") and len(set(page.evaluate(looks, "g"))) == 10
    assert page.evaluate("plot = document.querySelector('.plot'), plot.width / plot.naturalWidth") > 0.9
    assert page.locator("#curves text").first.bounding_box()["height"] >= 11
    box = page.locator(".claims b").bounding_box()
    assert box["x"] + box["width"] <= 375


def test_rows_share_split_and_steps_and_a_stopped_study_goes_on(cli, own, colours, tmp_path, monkeypatch, page):
    out, train, begun = tmp_path / "study", scheduling.train, []

    def stopping(**call):
        begun.append(call["out"])
        if len(begun) == 3:
            raise KeyboardInterrupt
        train(**call)

    monkeypatch.setattr(scheduling, "train", stopping)
    words = ("study", own, "--data", colours, "--out", out, "--seeds", 2, "--epochs", 1.5)
    status, _, said = cli(*words)
    assert status == 130 and said.index("smallest effect") < said.index("Run 1 of 4")
    status, printed, said = cli(*words)
    assert status == 0 and "2 of 4 runs to do" in said and "More data helps" in printed and len(begun) == 5

    runs = sorted(out.glob("runs/*/*"))
    assert [[row["step"] for row in read(run / "history.json")] for run in runs] == [[6, 9]] * 4
    assert len({json.dumps(read(run / "split.json")["val"]) for run in runs}) == 1
    assert [len(read(run / "split.json")["train"]) for run in runs] == [48, 48, 12, 12]
    assert read(out / "results.json")["claims"][0]["paper_points"] == 10
    assert r"| \<b\>all\|\</b\> |" in (out / "results.md").read_text("utf-8")
    page.goto((out / "report.html").as_uri())
    assert "<b>all|</b>" in page.inner_text("#rows") and "0.2-point" in page.inner_text("#claims")
    assert page.evaluate("document.querySelector('.plot').naturalWidth") == 320

    with pytest.raises(SightsmithError, match="another study"):
        sightsmith.study(own, colours, out, size=48)
    with pytest.raises(SightsmithError, match="runs of 9 steps"):
        sightsmith.study(own, colours, out, epochs=3)


@pytest.mark.slow
def test_runs_side_by_side_are_the_same_runs(own, colours, tmp_path):
    for count in (1, 2):
        sightsmith.study(own, colours, tmp_path / str(count), seeds=1, epochs=1, jobs=count, precision="fp32")
    assert (tmp_path / "2/runs/2-a-quarter/seed-0/log.txt").exists()
    assert_same_weights(*(tmp_path / count / "runs/2-a-quarter/seed-0" for count in "12"), 2e-2)


def test_a_slot_for_each_gpu(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert scheduling.slot_devices(scheduling.torch.device("cuda"), None) == ["cuda:0", "cuda:1"]
    assert scheduling.slot_devices(scheduling.torch.device("cuda:1"), 2) == ["cuda:1", "cuda:1"]


def test_the_budget_fixes_the_steps(own, colours, tmp_path, monkeypatch):
    monkeypatch.setattr("sightsmith.studies.estimate.TimeEstimator._picture_seconds", lambda *_: 10.0)
    # A step of each of the two rows is 2 × (8.4 + 0.6) pictures, 180 s; scoring and setting up take 688 s.
    assert sightsmith.study(own, colours, tmp_path / "a", seeds=1, time=1500)["steps"] == 4
    with pytest.raises(SightsmithError, match="give more time"):
        sightsmith.study(own, colours, tmp_path / "b", seeds=1, time=500)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("share =", "shares =", "did you mean 'share'"),
        ("share = 0.25", "model.layuot = 'CC'", "row 'a quarter'.*did you mean 'layout'"),
        ("share = 0.25", "paper.crops = 3", "crops"),
        ('than = "a quarter"', 'than = "quarter"', "did you mean 'a quarter'"),
        ("share = 0.25", "pretrain = {}", "--pretrain-data"),
    ],
)
def test_mistakes_in_a_study_file(own, colours, tmp_path, old, new, message):
    own.write_text(OWN.replace(old, new))
    with pytest.raises(SightsmithError, match=message):
        sightsmith.study(own, colours, tmp_path / "out")


def test_a_study_gains_rows_and_claims_without_training_the_others_again(cli, own, colours, tmp_path):
    out, words = tmp_path / "out", ("--data", colours, "--out", tmp_path / "out", "--seeds", 1, "--epochs", 1)
    assert "2 runs of 6 steps: about" in cli("study", own, *words, "--dry-run")[1] and not out.exists()
    cli("study", own, *words)
    first, weights = read(out / "results.json")["rows"], {f: f.stat().st_mtime_ns for f in out.glob("runs/*/*/model.*")}
    own.write_text(OWN.replace("[[rows]]", '[[rows]]\nname = "half"\nshare = 0.5\n[[rows]]', 1))
    (tmp_path / "more.toml").write_text('base = "own.toml"\n[[claims]]\ntext = "New"\nrow = "half"\nthan = "a quarter"')
    assert "1 of 3 runs to do" in cli("study", tmp_path / "more.toml", *words)[2]
    results = read(out / "results.json")
    assert results["rows"][1:] == first and [claim["text"] for claim in results["claims"]] == ["More data helps", "New"]
    assert {file: file.stat().st_mtime_ns for file in weights} == weights
    own.write_text(own.read_text().replace("0.25", "0.3"))
    assert "the rows a quarter differ" in cli("study", own, *words)[2]


def test_a_study_starts_from_a_built_in_one(tmp_path):
    text = 'base = "inception-reduction"\n[small.model]\nwidth = 0.5\n[[rows]]\nname = "pooling first"\ncrops = 2\n'
    (file := tmp_path / "mine.toml").write_text(text + '[[rows]]\nname = "mine"')
    study = read_study(file)
    assert [row.name for row in study.rows] == ["pooling first", "widening first", "parallel branches", "mine"]
    assert study.settings[0].model == {"base": "inception-mini", "width": 0.5, "grid_reduction": "pool-first"}
    assert study.settings[0].crops == 2 and len(study.claims) == 3
    file.write_text('base = "mine.toml"')
    with pytest.raises(SightsmithError, match="its own base"):
        read_study(file)


def test_the_gap_is_of_the_last_epoch(own, colours, tmp_path, monkeypatch):
    monkeypatch.setattr("sightsmith.training.candidate.Validation.beats", lambda _, other: other is None)
    row = sightsmith.study(own, colours, tmp_path, seeds=1, epochs=12)["rows"][0]
    history = read(next(tmp_path.glob("runs/1-*/*/history.json")))
    assert (row["top1"], row["last_top1"]) == ([history[0]["val_top1"]], [history[-1]["val_top1"]])
    assert row["train_top1"] == [1] and row["gap"] == [1 - history[-1]["val_top1"]]


def test_the_resolutions_cost_the_same():
    arms = build_arms(read_study("inception-resolution"), (128, 128), 10, FixedChoices("fast"))
    costs = [arm.cost["multiply_adds"] for arm in arms]
    assert max(costs) / min(costs) < 1.05


def test_an_unresolved_claim_says_how_many_seeds_would_do():
    claim = Claim(text="", row="a", than="b")
    # The differences have a mean and a deviation of 0.01, and t(n - 1) / √n first falls below 1 at seven.
    assert judge_claim(claim, [0.70, 0.71, 0.72], [0.70] * 3, 1e-4)["seeds_needed"] == 7
    assert judge_claim(claim, [0.69, 0.70, 0.71], [0.70] * 3, 1e-4)["seeds_needed"] is None


def test_long_names_stay_within_the_plots(own, colours, tmp_path, page):
    results = sightsmith.study(own, colours, tmp_path, seeds=1, epochs=1)
    names = ["WIDE MMM " * 12 + "one", "a very long name without an end " * 5 + "two", "長い名前" * 15]
    rows = [results["rows"][0] | {"name": name, "curve": [[0, 0.1, 2], [1_250_000, 0.9, 1]]} for name in names]
    write_study_report(tmp_path, results | {"rows": rows})
    outside = """within => [...document.querySelectorAll("svg text, .key")].filter(part => {
        const box = part.getBoundingClientRect(), frame = part.closest(within).getBoundingClientRect();
        return box.left < frame.left - 1 || box.right > frame.right + 1}).map(part => part.textContent)"""
    page.goto((tmp_path / "top1.svg").as_uri())
    assert page.evaluate(outside, "svg") == [] and "two" in page.content()
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate(outside, "section") == []


def test_a_slow_row_trains_longer_with_as_many_validations(own, colours, tmp_path):
    own.write_text(OWN.replace("share = 0.25", "length_factor = 3"))
    results = sightsmith.study(own, colours, tmp_path / "out", seeds=1, epochs=2)
    assert [[point[0] for point in row["curve"]] for row in results["rows"]] == [[6, 12], [18, 36]]
    assert "a quarter trained 3 times as long" in (tmp_path / "out/results.md").read_text("utf-8")

    own.write_text(OWN.replace("share = 0.25", "recipe.repeats = 3"))
    with pytest.raises(SightsmithError, match="holds another study"):
        sightsmith.study(own, colours, tmp_path / "out", seeds=1)


def test_finished_runs_are_scored_on_the_test_pictures_only_when_asked(own, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    write_pictures(data / "train", {"red": 12, "blue": 12})
    with pytest.raises(SightsmithError, match="has no test pictures"):
        sightsmith.study(own, data, out, test=True)

    # The test pictures have each other's labels, so a network that is right on the others is wrong on these.
    swapped = write_pictures(tmp_path / "swapped", {"red": 3, "blue": 3}, seed=1)
    (data / "test").mkdir()
    (swapped / "red").rename(data / "test/blue")
    (swapped / "blue").rename(data / "test/red")
    validated = sightsmith.study(own, data, out, seeds=1, epochs=12)
    trained_at = [file.stat().st_mtime_ns for file in out.glob("runs/*/*/model.json")]
    tested = sightsmith.study(own, data, out, seeds=1, test=True)

    assert (validated["pictures"]["test"], validated["rows"][0]["top1"]) == (0, [1.0])
    row = tested["rows"][0]
    assert (tested["pictures"]["test"], row["top1"], row["last_top1"], row["gap"]) == (6, [0.0], [0.0], [1.0])
    assert trained_at == [file.stat().st_mtime_ns for file in out.glob("runs/*/*/model.json")]


def test_seeds_that_are_added_after_a_verdict_are_owned_up_to(own, few, tmp_path):
    own.write_text(OWN[: OWN.index('[[rows]]\nname = "a quarter"')])
    seen = [sightsmith.study(own, few, tmp_path / "out", seeds=n, epochs=1)["seeds_seen_before"] for n in (1, 2, 3, 3)]
    assert seen == [None, None, 2, 2]
    assert "gave verdicts with 2 seeds before it had 3" in (tmp_path / "out/results.md").read_text("utf-8")
