"""Running a model on pictures and on the frames of videos, a chunk at a time. A picture counts as one frame."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, cast

from PIL import Image

from sightsmith.datasets.sources.input_pictures import InputPicture
from sightsmith.images.decoding import PictureSource
from sightsmith.images.video import is_video, read_frames
from sightsmith.model.inference import InferenceOrError
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.files import PathLike
from sightsmith.support.parallel import batched

_CHUNK_FRAMES = 8  # A video's frames come decoded, so only this many are held at a time.


class Frame(NamedTuple):
    """A model's result for one picture, or for one frame of a video."""

    picture: InputPicture
    result: InferenceOrError
    # Only a frame of a video has these.
    time: float | None = None
    image: Image.Image | None = None


@dataclass(frozen=True)
class FrameStream:
    """Gives a model's results for any number of pictures and videos, each as soon as its chunk is done."""

    infer: Callable[[Sequence[PictureSource]], list[InferenceOrError]]
    chunk_size: int
    every: float  # The seconds between the frames that are taken from a video.
    max_pixels: int

    def __call__(self, pictures: Iterable[InputPicture]) -> Iterator[Frame]:
        """Yield at least one frame for each picture or video, in order."""
        for are_videos, successive in groupby(pictures, lambda picture: is_video(picture.source)):
            if are_videos:
                for video in successive:
                    yield from self._video_frames(video)
            else:
                for chunk in batched(successive, self.chunk_size):
                    yield from self._picture_frames(chunk)

    def _picture_frames(self, pictures: Sequence[InputPicture]) -> Iterator[Frame]:
        results = iter(self.infer([picture.source for picture in pictures if not picture.error]))
        for picture in pictures:
            yield Frame(picture, UnreadablePicture(picture.error) if picture.error else next(results))

    def _video_frames(self, video: InputPicture) -> Iterator[Frame]:
        """Yield a video's frames. A damaged video gives those before the damage, and then an error."""
        errors = []

        def readable_frames() -> Iterator[tuple[float, Image.Image]]:
            """Yield each time and image. An error is kept for later, so that a half-filled chunk is not lost."""
            try:
                yield from read_frames(Path(cast(PathLike, video.source)), self.every, self.max_pixels)
            except UnreadablePicture as error:
                errors.append(error)

        for chunk in batched(readable_frames(), min(self.chunk_size, _CHUNK_FRAMES)):
            results = self.infer([image for _, image in chunk])
            for (time, image), result in zip(chunk, results, strict=True):
                yield Frame(video, result, time, image)
        for error in errors:
            yield Frame(video, error)
