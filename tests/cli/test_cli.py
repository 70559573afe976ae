"""The command line: its help, what it prints, and its exit statuses."""

import io
import json
import re
import shutil
import sys

import pytest
import typer
from helpers import TINY_TOML, finish, read, start

from sightsmith.cli import main
from sightsmith.cli.commands import application
from sightsmith.support.formatting import command_text


@pytest.mark.parametrize(("words", "shown"), [(["train", "--help"], "--resume"), (["--help"], "calibrate")])
def test_help_does_not_import_torch(words, shown):
    stdout, imports = finish(start("-X", "importtime", "-m", "sightsmith", *words))
    assert shown in stdout and "typer" in imports and not re.search(r"\| +torch$", imports, re.MULTILINE)


@pytest.mark.slow
def test_the_demo_offline(tmp_path):
    stdout, _ = finish(start("-m", "sightsmith", "demo", "--out", tmp_path, HF_HUB_OFFLINE="1"))
    assert float(stdout.split("accuracy ")[1].split("%")[0]) >= 97
    assert read(tmp_path / "model.json")["name"] == "coatnet-mini"


def test_train_ends_with_the_score_the_table_and_the_next_command(cli, colours, tmp_path):
    (tmp_path / "net.toml").write_text(TINY_TOML)
    out = tmp_path / "my run"
    status, stdout, stderr = cli("train", colours, "--out", out, "--model", tmp_path / "net.toml", "--epochs", 2)
    assert status == 0 and "Epoch 2/2" in stderr
    quote = '"' if sys.platform == "win32" else "'"
    assert stdout.count("accuracy") == 1 and "precision" not in stdout
    assert f"sightsmith predict {quote}{out}{quote}" in stdout


def test_evaluate_json_has_every_class(cli, run, data):
    (data / "red").rename(data / ".red")
    metrics = json.loads(cli("evaluate", run, "--data", data, "--json")[1])
    assert metrics.keys() >= {"count", "top1", "top5", "per_class", "confusion", "ece"}
    assert metrics["per_class"]["red"] == {"precision": 0, "recall": 0, "f1": 0, "support": 0}


def test_models(cli):
    model = json.loads(cli("models", "CoAtNet-0", "--size", "224x320", "--json")[1])
    assert model.keys() >= {"name", "parameters", "multiply_adds", "size", "stages"}
    assert [stage["grid"] for stage in model["stages"]][3:5] == [[14, 20], [7, 10]]
    assert "1.81G multiply-adds" in cli("models", "timm:resnet18")[1]
    listed = cli("models")[1]
    assert "coatnet-7" in listed and "the paper's top-1" in listed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train {run}/nowhere --out {run}/x", "There is no folder"),
        ("evaluate {data} --data {data}", "holds no model.json"),
        ("evaluate {run} --data {data} --crops 10", "1, 2, 12 or 144"),
        ("evaluate {run} --data {data}/red", "no class folders"),
        ("predict {run}", "Give the pictures"),
        ("predict {run} {data} --top 0", "at least 1"),
        ("predict coatnet-0 {data}", "no public weights"),
        ("models coatnet_0", "did you mean 'coatnet-0'"),
        ("pack {data} --out {run}", "not empty"),
    ],
)
def test_mistakes_exit_2_with_one_line(cli, run, colours, words, message):
    status, stdout, stderr = cli(*(word.format(run=run, data=colours) for word in words.split()))
    assert (status, stdout) == (2, "")
    assert message in stderr and stderr.count("\n") == 1


def test_trains_help_begins_with_the_common_flags_and_loses_none(cli):
    stdout = cli("train", "--help")[1]
    assert stdout.index("Common options") < stdout.index("--time") < stdout.index("--lr") < stdout.index("--shard")
    options = typer.main.get_command(application()).commands["train"].params
    assert all(stdout.count(f"\n  {option.opts[0]} ") == 1 for option in options if option.opts[0].startswith("--"))


def test_windows_gets_its_own_quoting_and_utf_8(monkeypatch, run, colours, tmp_path):
    shutil.copy(colours / "red/red00.png", tmp_path / "花.png")
    raw = io.BytesIO()
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(raw, "cp1252", write_through=True))
    monkeypatch.setattr("sys.argv", ["sightsmith", "predict", str(run), str(tmp_path), "--format", "csv"])
    with pytest.raises(SystemExit):
        main()
    assert "花.png,red" in raw.getvalue().decode()
    monkeypatch.setattr("sys.platform", "win32")
    assert (
        command_text("predict", r"C:\my runs\a", r"runs\b", "a&b") == r'sightsmith predict "C:\my runs\a" runs\b "a&b"'
    )


@pytest.mark.parametrize("command", ["evaluate", "calibrate"])
def test_a_second_source_is_not_dropped_in_silence(cli, run, colours, command):
    status, _, message = cli(command, run, "--data", colours, f"--data={colours}")
    assert (status, "--data takes one source" in message) == (2, True)
