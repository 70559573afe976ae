"""Formats that hold pictures and are not read, each with a way to convert it."""

import re
from importlib.util import find_spec
from typing import NamedTuple

from sightsmith.support.errors import install_command


class Format(NamedTuple):
    name: str
    endings: str
    start: bytes  # a pattern for the first bytes; empty where only the ending tells
    way: str

    def __str__(self) -> str:
        if self is VIDEO and not find_spec("av"):
            return f"a video, which needs an extra; install it with: {install_command('video')}"
        return f"{self.name}, which is not read{' here' * (self is VIDEO)}; {self.way}"


_MAGICK = "convert it to PNG, as ImageMagick's `mogrify -format png FILES` does"
_BIO_FORMATS = "save each picture as a TIFF of one page, as Fiji does"
_ARRAY = "save each picture as a PNG or TIFF, or give the arrays to `train` in Python"
RAW = Format(
    "a camera's raw file",
    "dng cr2 cr3 nef nrw arw orf rw2 raf pef srw",
    rb"FUJIFILM|IIR[OS]|MMOR|IIU\0|II\*\0.{4}CR|.{4}ftypcrx",
    "develop it to JPEG or TIFF, as darktable does",
)
VIDEO = Format(
    "a video",
    "mp4 mov avi mkv webm m4v mpg mpeg mts m2ts wmv 3gp flv",
    rb".{4}ftyp(iso|mp4|qt|M4V|avc)|RIFF.{4}AVI |\x1a\x45\xdf\xa3",
    "give it to predict or train, unpacked and with its usual ending, or save frames of it",
)
VIDEO_ENDINGS = tuple(f".{ending}" for ending in VIDEO.endings.split())
FORMATS = (
    RAW,
    Format("a DICOM file", "dcm dicom", rb".{128}DICM", "convert it to PNG, as DCMTK's `dcmj2pnm +on2 IN OUT` does"),
    Format("a NIfTI volume", "nii nii.gz", rb".{344}n[+i]1\0", "save the slices that matter as PNG or TIFF"),
    Format("a JPEG 2000 file", "jp2 j2k jpx", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", _MAGICK),
    Format("a JPEG XL file", "jxl", rb"\xff\x0a|\0\0\0\x0cJXL ", "convert it, as `djxl IN OUT.png` does"),
    Format("a Photoshop file", "psd", rb"8BPS", "export it as PNG"),
    Format("an OpenEXR file", "exr", rb"v/1\x01", _MAGICK),
    Format("a FITS file", "fits fit fts", rb"SIMPLE  =", _MAGICK),
    Format("a Targa file", "tga", b"", _MAGICK),
    Format("an SVG drawing", "svg", rb"\s*<(\?xml.{,300}<)?svg", "draw it, as `rsvg-convert IN -o OUT.png` does"),
    Format("a PDF document", "pdf", rb"%PDF", "convert its pages, as `pdftoppm -png IN OUT` does"),
    Format("a Zeiss CZI file", "czi", rb"ZISRAW", _BIO_FORMATS),
    Format("a Nikon ND2 file", "nd2", rb"\xda\xce\xbe\x0a", _BIO_FORMATS),
    Format("a Leica LIF file", "lif", b"", _BIO_FORMATS),
    Format("a NumPy array", "npy npz", rb"\x93NUMPY", _ARRAY),
    Format("an HDF5 or MATLAB file", "h5 hdf5 mat", rb"\x89HDF|MATLAB", _ARRAY),
    VIDEO,
)
START_BYTES = 400


def by_content(start: bytes) -> Format | None:
    return next((kind for kind in FORMATS if kind.start and re.match(kind.start, start, re.DOTALL)), None)


def by_name(name: str) -> Format | None:
    return next((kind for kind in FORMATS if any(name.lower().endswith(f".{e}") for e in kind.endings.split())), None)
