"""What the cache holds for one decoder's pixels is never served for another's."""

import pytest
import torch
from PIL import Image

import sightsmith
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import check_examples
from sightsmith.datasets.reader import DecodeOptions, PreviewReader, Reader
from sightsmith.features.extractor import Extractor
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.runner import Compute

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def photo(tmp_path):
    Image.effect_noise((200, 160), 60).save(tmp_path / "photo.jpg")
    return Example("photo.jpg", "", str(tmp_path / "photo.jpg"))


def test_features_of_other_pixels_are_computed_again(run, photo):
    model = sightsmith.load(run)

    def computed(kind):
        reader = kind(model.config.preprocessing, DecodeOptions())
        extractor = Extractor(model.config, model.network, Compute(torch.device("cpu")), reader, on_disk=True)
        list(extractor.extract([photo]))
        return extractor.computed_count

    assert [computed(kind) for kind in (PreviewReader, Reader, Reader)] == [1, 1, 0]


def test_thumbnails_of_other_pixels_are_made_again(photo):
    def thumbnail(kind):
        [(example, _)] = check_examples([photo], kind(Preprocessing(size=(16, 16)), DecodeOptions()))
        return example.thumbnail

    assert thumbnail(PreviewReader) != thumbnail(Reader)
