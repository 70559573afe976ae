"""Downloads from the hub, made by its real client from a stand-in server on this machine."""

import hashlib
import json
import os
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import timm
from helpers import finish, needs_links, randomised, read, start, write_pictures
from huggingface_hub import ModelCard, constants, hf_hub_download
from PIL import Image
from safetensors.torch import save

import sightsmith
from sightsmith import SightsmithError
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.weights.public import checkpoint_classes, locate_weights

COMMIT = "1" * 40


class Hub(ThreadingHTTPServer):
    """A stand-in for the hub, which serves the files that a test adds and fails where the test tells it to."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}  # the content at each path
        self.faults = {}  # the status and headers to answer with, for any path that contains the key
        self.digests = {}  # the digest to announce for some content, in place of its SHA-256
        self.waits = []  # the seconds for which sightsmith would have slept

    def add(self, repository, name, content):
        for revision in ("main", "v1", COMMIT):
            self.files[f"/{repository}/resolve/{revision}/{name}"] = content


class Handler(BaseHTTPRequestHandler):
    """Answers requests for files with the headers that the hub's client expects."""

    def do_HEAD(self):
        self.body = self.server.files.get(self.path, b"")
        digest = self.server.digests.get(self.body) or hashlib.sha256(self.body).hexdigest()
        status, headers = 200, {"ETag": digest, "X-Repo-Commit": COMMIT}
        if not self.body:
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        for path_part, fault in self.server.faults.items():
            if path_part in self.path:
                status, headers = fault
                self.body = b""
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(self.body)}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Give a running stand-in that holds the repository a/b, with the client pointed at it and at an empty cache."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "HF_ENDPOINT": address,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "NO_PROXY": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "hub")}
        for name, value in (settings | {"HF_HUB_OFFLINE": False}).items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("sightsmith.support.hub.time", type("Clock", (), {"sleep": server.waits.append}))
        server.add("a/b", "model.safetensors", b"weights")
        yield server
        server.shutdown()


def fetch(name="hf:a/b"):
    return locate_weights(name, find_spec("inception-v3"))


def test_public_weights_train_and_predict_without_timm_and_with_their_own_preprocessing(hub, cli, tmp_path):
    data = write_pictures(tmp_path / "data", 4, side=100)
    status, _, message = cli("train", data, "--out", tmp_path / "run")
    assert status == 2 and "dinov2.lvd142m are not available (the repository has no model.safetensors)" in message
    assert "--weights PATH" in message and "--weights none" in message

    timm_network = randomised(timm.create_model("inception_v3"))
    for tag in ("tv_in1k", "gluon_in1k"):
        hub.add(f"timm/inception_v3.{tag}", "model.safetensors", save(timm_network.state_dict()))
    config = {"pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [0.2, 0.2, 0.2], "crop_pct": 1.0}}
    hub.add("timm/inception_v3.gluon_in1k", "config.json", json.dumps(config).encode())
    code = """import json, sys, sightsmith
sightsmith.train(sys.argv[1], sys.argv[2], model="inception-v3", size=80)
[answer] = sightsmith.load("inception-v3", weights="hf:timm/inception_v3.gluon_in1k@v1").predict(sys.argv[3])
print(json.dumps([answer.label, answer.probability, "timm" in sys.modules]))"""
    label, probability, imported = json.loads(
        finish(start("-c", code, data, tmp_path / "run", data / "red/red00.png"))[0]
    )
    transform = timm.data.create_transform(299, interpolation="bicubic", **config["pretrained_cfg"])
    expected = timm_network(transform(Image.open(data / "red/red00.png"))[None]).softmax(1)[0]
    assert label == checkpoint_classes(find_spec("inception-v3"))[0][expected.argmax()] and not imported
    assert probability == pytest.approx(expected.max().item(), rel=1e-3)

    plan = read(tmp_path / "run/recipe.json")
    card = ModelCard.load(tmp_path / "run/README.md")
    assert (plan["weights"], plan["tune"]) == ("hf:timm/inception_v3.tv_in1k", "head")
    assert plan["base_weights"] == {
        "repository": "timm/inception_v3.tv_in1k",
        "revision": COMMIT,
        "licence": "apache-2.0",
    }
    assert card.data.base_model == "timm/inception_v3.tv_in1k" and COMMIT in card.text and "apache-2.0" in card.text


@pytest.mark.parametrize(
    ("path_part", "status", "headers", "message"),
    [
        ("config.json", 503, {}, "the hub answered 503"),
        ("config.json", 403, {}, "the hub answered 403"),
        ("safetensors", 429, {"Retry-After": 1000}, "too many requests.*try again in 1000 s"),
        ("safetensors", 429, {"RateLimit": '"resolvers";r=0;t=25'}, "too many requests"),
        ("safetensors", 403, {"X-Error-Code": "GatedRepo"}, "gated; accept its terms"),
        ("safetensors", 404, {"X-Error-Code": "RevisionNotFound"}, "no revision 'v1'"),
        ("safetensors", 401, {"X-Error-Code": "RepoNotFound"}, "no such repository"),
    ],
)
def test_a_fault_is_named_and_its_waiting_is_told_and_bounded(hub, capsys, path_part, status, headers, message):
    hub.faults[path_part] = status, headers
    with pytest.raises(SightsmithError, match=message):
        fetch("hf:a/b@v1")
    assert sum(hub.waits) <= 60 and capsys.readouterr().err.count("trying again") == len(hub.waits)
    if status == 503:
        assert hub.waits == [1, 2, 4]
    elif "RateLimit" in headers:
        assert hub.waits == [25, 25]
    else:
        assert hub.waits == []


def test_a_plain_404_is_a_missing_file_too(hub):
    hub.faults[".json"] = 404, {}
    assert fetch().read_bytes() == b"weights"


def test_what_is_cached_serves_while_the_hub_fails(hub):
    file = fetch()
    hub.faults["/"] = 503, {}
    assert fetch() == file and not hub.waits


def test_a_cache_that_cannot_be_written(hub, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "file/hub"))
    with pytest.raises(SightsmithError, match=r"cannot be written.*HF_HOME"):
        fetch()


def test_an_uploaded_run_opens_and_can_be_trained_on(hub, cli, run, colours, tmp_path):
    for name in ("README.md", "model.json", "model.safetensors"):
        hub.add("me/colours", name, (run / name).read_bytes())
    photo = colours / "red/red00.png"
    assert sightsmith.load("hf:me/colours").predict(photo) == sightsmith.load(run).predict(photo)
    assert cli("predict", "hf:me/colours@v1", photo) == cli("predict", run, photo)
    assert (
        sightsmith.train(colours, tmp_path / "on", weights="hf:me/colours", epochs=1).config.spec
        == sightsmith.load(run).config.spec
    )
    with pytest.raises(SightsmithError, match=r"has no model\.json"):
        sightsmith.load("hf:a/b")


def test_the_model_card_follows_the_model_and_holds_no_path(run, colours, tmp_path):
    run_copy = shutil.copytree(run, tmp_path / "run")
    card = ModelCard.load(run_copy / "README.md")
    metrics = read(run_copy / "metrics.json")
    assert (card.data.library_name, card.data.pipeline_tag) == ("sightsmith", "image-classification")
    assert "| red | 16 | 4 | 100.0% | 100.0% |" in card.text and f"{metrics['top1_interval'][0]:.1%} to" in card.text
    assert not any(word in card.content for word in (str(colours.parent), run.name, ".png", "base64"))
    sightsmith.calibrate(run_copy, max_error="40%")
    assert "at most 40%" in (run_copy / "README.md").read_text("utf-8").lower()


def test_a_readme_of_the_users_is_never_lost(run, colours, tmp_path):
    run_copy = shutil.copytree(run, tmp_path / "run")
    (run_copy / "README.md").write_text("my notes")
    sightsmith.calibrate(run_copy, refuse=0.1)
    sightsmith.train(colours, run_copy, model=sightsmith.load(run).config.spec, epochs=1, overwrite=True)
    assert (run_copy / "README.md").read_text("utf-8") == "my notes"


def zero_part_of(file):
    """Damage a file in place, leaving its size and its time as they were."""
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(before.st_size // 2)
        stream.write(bytes(2))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("links", [pytest.param(True, marks=needs_links), False])
def test_a_damaged_cached_file_is_downloaded_again_or_refused(hub, monkeypatch, capsys, links):
    monkeypatch.setattr("huggingface_hub.file_download.are_symlinks_supported", lambda *_, **__: links)
    file = fetch()
    assert file.is_symlink() == links
    zero_part_of(file)
    assert fetch().read_bytes() == b"weights" and "downloaded again" in capsys.readouterr().err
    zero_part_of(file)
    with pytest.raises(SightsmithError, match="differs from the hub's digest"):
        fetch(file)
    hub.faults["/"] = 503, {}
    with pytest.raises(SightsmithError, match=r"is damaged, and the hub answered 503"):
        fetch()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SightsmithError, match=r"is damaged, and the hub is out of reach"):
        fetch()


def test_a_file_that_always_arrives_damaged_is_refused(hub):
    hub.digests[b"weights"] = hashlib.sha256(b"others").hexdigest()
    with pytest.raises(SightsmithError, match="damaged even when downloaded again"):
        fetch()


def test_a_small_file_is_checked_by_gits_digest_and_an_untouched_one_is_hashed_once(hub, monkeypatch):
    hub.add("a/b", "config.json", b"{  }")
    hub.digests[b"{  }"] = hashlib.sha1(b"blob 4\0{  }").hexdigest()
    config = fetch().with_name("config.json")
    zero_part_of(config)
    assert fetch() and config.read_bytes() == b"{  }"
    if sys.platform != "win32":  # There, a file's times cannot show that it is untouched.
        monkeypatch.setattr(hashlib, "file_digest", None)
    assert fetch().read_bytes() == b"weights"


def test_a_repository_with_only_pytorchs_format_and_its_config(hub, colours, tmp_path, monkeypatch):
    timm_network = randomised(timm.create_model("tf_mobilenetv3_large_100", num_classes=2))
    labels = {"label_names": ["cat", "dog"]}
    timm.models._hub.save_for_hf(timm_network, tmp_path / "repo", labels, safe_serialization=False)
    for name in ("config.json", "pytorch_model.bin"):
        hub.add("me/pets", name, (tmp_path / "repo" / name).read_bytes())
    trained = sightsmith.train(colours, tmp_path / "run", weights="hf:me/pets", size=32)
    assert trained.config.spec.name.startswith("tf_mobilenetv3_large_100")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert sightsmith.load("timm:tf_mobilenetv3_large_100", weights="hf:me/pets").classes == ["cat", "dog"]
    with pytest.raises(SightsmithError, match="made for timm:tf_mobilenetv3_large_100"):
        sightsmith.train(colours, tmp_path / "other", model="timm:mobilenetv3_large_100", weights="hf:me/pets")


def publish(hub, run, *names):
    for name in ("model.json", "model.safetensors", *names):
        hub.add("me/colours", name, (run / name).read_bytes())


def test_a_published_run_is_a_run_beside_a_config_too(hub, run, colours, tmp_path):
    publish(hub, run, "recipe.json", "split.json", "metrics.json", "seen.npz")
    hub.add("me/colours", "config.json", b'{"architecture": "resnet18", "pretrained_cfg": {"mean": [0, 0, 0]}}')
    trained = sightsmith.train(colours, tmp_path / "on", weights="hf:me/colours", epochs=1)
    assert trained.config.preprocessing == sightsmith.load(run).config.preprocessing
    assert read(tmp_path / "on/recipe.json")["from_run"]
    sightsmith.train(colours, tmp_path / "other", weights="hf:me/colours", epochs=1, seed=5)
    assert read(tmp_path / "other/split.json")["val"] == read(run / "split.json")["val"]


@pytest.mark.parametrize("first", ["predict", "train"])
def test_a_cached_run_opens_offline(hub, run, colours, tmp_path, monkeypatch, first):
    publish(hub, run)
    if first == "predict":  # as an earlier release left the cache, with nothing known of any other file
        for name in ("model.json", "model.safetensors"):
            hf_hub_download("me/colours", name)
    else:
        fetch("hf:me/colours")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    config = sightsmith.load("hf:me/colours").config
    assert sightsmith.train(colours, tmp_path / "on", weights="hf:me/colours", epochs=1).config.spec == config.spec


def test_a_mirrors_plain_404_is_remembered_offline(hub, monkeypatch):
    hub.faults[".json"] = 404, {}
    file = fetch()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch() == file
