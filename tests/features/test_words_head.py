"""The vectors of words, and the heads that are made from them."""

import gc
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from words import CONFIG

import sightsmith
from sightsmith.datasets.class_list import name_as_words
from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.features import text
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.head import FeatureSet, LinearHead
from sightsmith.features.table import FeatureTable
from sightsmith.features.words_head import WordsBlend, adapted_head
from sightsmith.model.novelty import unit_rows
from sightsmith.support import hub
from sightsmith.support.errors import SightsmithError, WeightsUnavailable

CLASSES = "abcde"
WIDTH = 64
FEATURE_SETS = (FeatureSet("all", slice(0, WIDTH)),)
CENTRES = unit_rows(np.random.default_rng(60).normal(size=(len(CLASSES), WIDTH))).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Red_winged_Blackbird", "red winged blackbird"),
        ("AnnualCrop", "annual crop"),
        ("017.Blue-Jay", "blue jay"),
        ("n01440764_tench", "tench"),
        ("HTTPServer", "http server"),
        ("3D printer", "3d printer"),
        ("class_3", "class 3"),
    ],
)
def test_a_folder_style_name_is_read_as_words(name, words):
    assert name_as_words(name) == words


@pytest.fixture
def text_network(fake_words, tmp_path, monkeypatch, empty_cache):
    """A tiny text network of OpenCLIP's, in the place of the real one."""
    from open_clip import CustomTextCLIP

    network = CustomTextCLIP(**CONFIG["model_cfg"]).text.eval()
    files = fake_words.files._replace(weights=tmp_path / "model.safetensors")
    save_file({f"text.{key}": value for key, value in network.state_dict().items()}, files.weights)
    monkeypatch.setattr(text, "fetch_model", lambda: files)
    return network


def test_a_text_is_cleaned_padded_and_cut_with_its_end_token(text_network):
    tokens = torch.tensor([[3, 6, 1, 0, 0, 0], [3, 4, 5, 3, 6, 1]])
    expected = unit_rows(text_network(tokens).numpy(force=True))
    assert text.text_vectors(["A Fox!", "a photo of a fox at night"]) == pytest.approx(expected, abs=1e-5)


def test_the_text_network_is_let_go_and_not_loaded_for_known_words(text_network, monkeypatch):
    loaded = []
    load = text._load_text_network

    def load_and_watch(files):
        network = load(files)
        loaded.append(weakref.ref(network))
        return network

    monkeypatch.setattr(text, "_load_text_network", load_and_watch)
    first = text.text_vectors(["fox", "night"])
    assert (text.text_vectors(["night", "fox", "night"]) == first[[1, 0, 1]]).all()
    gc.collect()
    assert [reference() for reference in loaded] == [None]


def test_the_cost_is_told_before_the_download(monkeypatch, capsys):
    said_before = []

    def refuse(name, _):
        said_before.append(capsys.readouterr().err)
        raise WeightsUnavailable(name, "the hub answered 403")

    monkeypatch.setattr(hub, "is_cached", lambda *_: None)
    monkeypatch.setattr(hub, "fetch", refuse)
    with pytest.raises(SightsmithError, match=r"is not available \(the hub answered 403\), and words need it"):
        text.fetch_model()
    assert "1.4 GB" in said_before[0] and "0.33 s a picture" in said_before[0]


def pictures(each, seed, classes=range(5)):
    labels = np.tile(classes, each)
    noise = np.random.default_rng(seed).normal(0, 0.3, (len(labels), WIDTH))
    examples = np.array([Example(str(number), "", "") for number in range(len(labels))], object)
    return FeatureTable(unit_rows(CENTRES[labels] + noise).astype(np.float32), labels, examples)


def names(error, seed=50):
    """The zero-shot weight for names that miss their classes' centres by this much."""
    return 20 * unit_rows(CENTRES + np.random.default_rng(seed).normal(0, error, CENTRES.shape)).astype(np.float32)


def accuracy(head):
    test = pictures(200, seed=99)
    return (head.logits(test.rows).argmax(1) == test.labels).mean()


def mean_accuracy(prior, each):
    tables = [pictures(each, seed) for seed in range(3)]
    return np.mean([accuracy(cross_validate(prior, table).fit(table)) for table in tables])


def test_unlabelled_pictures_move_poor_names_towards_their_classes():
    poor = names(0.2)
    one_picture = pictures(1, seed=0).rows[:1]
    assert accuracy(adapted_head(poor, pictures(100, seed=0).rows)) > accuracy(adapted_head(poor, one_picture)) + 0.03


@pytest.mark.parametrize("each", [1, 3, 40])
def test_good_names_help_few_labels_and_senseless_ones_do_no_harm(each):
    encoder = LabelEncoder(CLASSES)
    without = mean_accuracy(Blend(encoder, FEATURE_SETS), each)
    good = mean_accuracy(WordsBlend(encoder, FEATURE_SETS, zero_shot=names(0.03)), each)
    senseless = mean_accuracy(WordsBlend(encoder, FEATURE_SETS, zero_shot=names(100)), each)
    assert good > max(0.88, without)
    assert senseless > without - 0.02


def test_the_first_uneven_labels_do_about_as_well_as_none():
    zero_shot = names(0.03)
    prior = WordsBlend(LabelEncoder(CLASSES), FEATURE_SETS, zero_shot=zero_shot)
    tables = [pictures(1, seed, classes=[0, 0, 0, 1, 1, 2]) for seed in range(3)]
    with_labels = np.mean([accuracy(cross_validate(prior, table).fit(table)) for table in tables])
    assert with_labels > accuracy(LinearHead(zero_shot, np.zeros(5))) - 0.03


@pytest.mark.slow
def test_the_real_model_knows_flowers_by_name(shared_data, tmp_path):
    try:
        text.fetch_model()
    except SightsmithError as error:
        pytest.skip(str(error))
    files = [file for folder in sorted(shared_data.glob("flowers/test/*")) for file in sorted(folder.iterdir())[:4]]
    model = sightsmith.train((files, [None] * 20), classes="daisy,dandelion,roses,sunflowers,tulips")
    assert sum(one.label == file.parent.name for one, file in zip(model.predict(files), files, strict=True)) >= 18
