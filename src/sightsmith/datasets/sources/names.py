"""What the names of files, folders and columns say about their content."""

import re
import unicodedata

PICTURE_EXTENSIONS = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "heic", "heif", "avif"),
    *("ppm", "pgm", "pbm", "pnm"),
)
TABLE_ENDINGS = ("csv", "tsv", "txt", "xlsx", "jsonl", "ndjson", "json")
_OTHER_ENDINGS = {
    *TABLE_ENDINGS,
    *("md", "rst", "pdf", "doc", "docx", "html", "xml", "yaml", "yml", "toml", "ini", "cfg", "log", "names", "xls"),
    *("py", "ipynb", "sh", "m", "mat", "npy", "npz", "pkl", "pt", "h5"),
    *("zip", "tar", "gz", "tgz", "xz", "bz2", "7z", "rar", "parquet"),
}
_DOCUMENTS = {"readme", "license", "licence", "copying", "notice", "citation", "makefile"}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# These say that a folder holds pictures, and nothing about what they show.
_FILLERS = {
    *("set", "sets", "data", "dataset", "split", "part", "batch", "all", "raw", "original", "resized", "full", "v"),
    *("image", "images", "img", "imgs", "picture", "pictures", "pics", "photo", "photos", "files"),
    *("jpg", "jpeg", "png"),
}
_MASKS = {"mask", "masks", "seg", "segmentation", "segmentations", "gt", "groundtruth", "trimap", "trimaps"}
MASK_LETTERS = re.compile("|".join(_MASKS), re.IGNORECASE)  # a quick test, before a name is divided into words
_GLUED = re.compile(f"^({'|'.join(SPLITS)})({'|'.join(_FILLERS - {'v'})})$")


def nfc(name: str) -> str:
    """macOS spells accents apart from their letters; other systems join them."""
    return unicodedata.normalize("NFC", name)


def extension(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_clutter(name: str) -> bool:
    """What systems leave in a folder unasked."""
    return name.startswith(".") or name.lower() in _CLUTTER


def may_be_picture(name: str) -> bool:
    """Pictures are known by their content, so any name will do that does not say otherwise."""
    return extension(name) not in _OTHER_ENDINGS and name.lower() not in _DOCUMENTS


def is_shard(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def words(name: str) -> list[str]:
    """Without digits and punctuation: "TrainSet_v2" and "trainset-v2" both give train, set and v."""
    found = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return [part for word in found for part in _GLUED.sub(r"\1 \2", word).split()]


def split_of(name: str) -> str | None:
    """The split that a name mentions, if it mentions just one."""
    found = {SPLITS[word] for word in words(name) if word in SPLITS}
    return found.pop() if len(found) == 1 else None


def topic(name: str) -> tuple[str, ...]:
    """The words that say what is shown: "bullet" of "bullet train", and none of "train_images"."""
    return tuple(word for word in words(name) if word not in SPLITS and word not in _FILLERS)


def is_container(name: str) -> bool:
    """Such as "images_part_1" or "masks", which would make odd classes."""
    said = set(words(name))
    return (
        bool(said)
        and said <= _FILLERS | _MASKS | SPLITS.keys()
        and not said <= {"raw", "full", "original", "mask", "v"}
    )


def is_unlabelled(name: str) -> bool:
    return topic(name) in (("unlabelled",), ("unlabeled",), ("no", "label"), ("no", "labels"))


def mask_word(name: str) -> str | None:
    return next((word for word in words(name) if word in _MASKS), None)
