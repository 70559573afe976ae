"""File formats that hold pictures but that the decoder cannot read, each with advice on how to convert it."""

import re
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

from sightsmith.support.errors import install_command

SIGNATURE_BYTES = 400  # how much of a file's start `find_by_content` needs


@cache  # Every file of a data set is tested against these.
def _with_dots(extensions: str) -> tuple[str, ...]:
    return tuple(f".{extension}" for extension in extensions.split())


class UnsupportedFormat(NamedTuple):
    """A file format and the ways to recognise it. Its `str` is the reason that the user is given."""

    name: str
    extensions: str  # separated by spaces, and without their dots
    signature: bytes  # a regular expression for a file's first bytes, or empty if only the extension tells
    advice: str

    def matches_name(self, file_name: str) -> bool:
        """Tell whether a file's name ends with one of this format's extensions, in any case."""
        return file_name.lower().endswith(_with_dots(self.extensions))

    def __str__(self) -> str:
        if self is not VIDEO:
            return f"{self.name}, which is not read; {self.advice}"
        # Videos can be read by `images.video`, if PyAV is installed.
        if find_spec("av"):
            return f"{self.name}, which is not read here; {self.advice}"
        return f"a video, which needs an extra; install it with: {install_command('video')}"


_USE_IMAGEMAGICK = "convert it to PNG, as ImageMagick's `mogrify -format png FILES` does"
_USE_FIJI = "save each picture as a TIFF of one page, as Fiji does"
_SAVE_ARRAYS = "save each picture as a PNG or TIFF, or give the arrays to `train` in Python"

RAW = UnsupportedFormat(
    "a camera's raw file",
    "dng cr2 cr3 nef nrw arw orf rw2 raf pef srw",
    rb"FUJIFILM|IIR[OS]|MMOR|IIU\0|II\*\0.{4}CR|.{4}ftypcrx",
    "develop it to JPEG or TIFF, as darktable does",
)
VIDEO = UnsupportedFormat(
    "a video",
    "mp4 mov avi mkv webm m4v mpg mpeg mts m2ts wmv 3gp flv",
    rb".{4}ftyp(iso|mp4|qt|M4V|avc)|RIFF.{4}AVI |\x1a\x45\xdf\xa3",
    "give it to predict or train, unpacked and with its usual extension, or save frames of it",
)
FORMATS = (
    RAW,
    UnsupportedFormat(
        "a DICOM file", "dcm dicom", rb".{128}DICM", "convert it to PNG, as DCMTK's `dcmj2pnm +on2 IN OUT` does"
    ),
    UnsupportedFormat("a NIfTI volume", "nii nii.gz", rb".{344}n[+i]1\0", "save the slices that matter as PNG or TIFF"),
    UnsupportedFormat("a JPEG 2000 file", "jp2 j2k jpx", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", _USE_IMAGEMAGICK),
    UnsupportedFormat("a JPEG XL file", "jxl", rb"\xff\x0a|\0\0\0\x0cJXL ", "convert it, as `djxl IN OUT.png` does"),
    UnsupportedFormat("a Photoshop file", "psd", rb"8BPS", "export it as PNG"),
    UnsupportedFormat("an OpenEXR file", "exr", rb"v/1\x01", _USE_IMAGEMAGICK),
    UnsupportedFormat("a FITS file", "fits fit fts", rb"SIMPLE  =", _USE_IMAGEMAGICK),
    UnsupportedFormat("a Targa file", "tga", b"", _USE_IMAGEMAGICK),
    UnsupportedFormat(
        "an SVG drawing", "svg", rb"\s*<(\?xml.{,300}<)?svg", "draw it, as `rsvg-convert IN -o OUT.png` does"
    ),
    UnsupportedFormat("a PDF document", "pdf", rb"%PDF", "convert its pages, as `pdftoppm -png IN OUT` does"),
    UnsupportedFormat("a Zeiss CZI file", "czi", rb"ZISRAW", _USE_FIJI),
    UnsupportedFormat("a Nikon ND2 file", "nd2", rb"\xda\xce\xbe\x0a", _USE_FIJI),
    UnsupportedFormat("a Leica LIF file", "lif", b"", _USE_FIJI),
    UnsupportedFormat("a NumPy array", "npy npz", rb"\x93NUMPY", _SAVE_ARRAYS),
    UnsupportedFormat("an HDF5 or MATLAB file", "h5 hdf5 mat", rb"\x89HDF|MATLAB", _SAVE_ARRAYS),
    VIDEO,
)


def find_by_content(first_bytes: bytes) -> UnsupportedFormat | None:
    """Return the unsupported format of a file that starts with these bytes, if there is one."""
    for file_format in FORMATS:
        if file_format.signature and re.match(file_format.signature, first_bytes, re.DOTALL):
            return file_format
    return None


def find_by_name(file_name: str) -> UnsupportedFormat | None:
    """Return the unsupported format that a file's extension stands for, if there is one."""
    for file_format in FORMATS:
        if file_format.matches_name(file_name):
            return file_format
    return None
