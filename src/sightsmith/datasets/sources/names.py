"""What the names of files, folders and columns say about their content."""

import re
import unicodedata

from sightsmith.support.spelling import split_words

PICTURE_EXTENSIONS = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif", "heic", "heif", "avif"),
    *("ppm", "pgm", "pbm", "pnm"),
)
TABLE_EXTENSIONS = ("csv", "tsv", "txt", "xlsx", "jsonl", "ndjson", "json")
OTHER_SPREADSHEET_EXTENSIONS = ("xls", "xlsb", "xlsm", "ods", "numbers")  # These cannot be read.
_NON_PICTURE_EXTENSIONS = {
    *TABLE_EXTENSIONS,
    *OTHER_SPREADSHEET_EXTENSIONS,
    *("md", "rst", "pdf", "doc", "docx", "html", "xml", "yaml", "yml", "toml", "ini", "cfg", "log", "names"),
    *("py", "ipynb", "sh", "m", "mat", "npy", "npz", "pkl", "pt", "h5"),
    *("zip", "tar", "gz", "tgz", "xz", "bz2", "7z", "rar", "parquet"),
}
_DOCUMENT_NAMES = {"readme", "license", "licence", "copying", "notice", "citation", "credits", "makefile"}
_CLUTTER_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}

# The kinds of subject that is photographed, from the widest to the narrowest: a patient may have several lesions.
SUBJECT_KINDS = (
    *("patient", "participant", "donor", "person", "subject", "individual", "animal", "plant", "specimen", "case"),
    *("lesion", "slide", "study", "exam", "series", "video", "sequence", "seq", "burst"),
    *("object", "item", "part", "wafer", "tile", "serial"),
)

# Each word that names a split, and the split that it names.
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# These words say that a folder holds pictures, and nothing about what they show. "v" is what remains of "v2".
_FILLER_WORDS = {
    *("set", "sets", "data", "dataset", "split", "part", "batch", "all", "raw", "original", "resized", "full", "v"),
    *("image", "images", "img", "imgs", "picture", "pictures", "pics", "photo", "photos", "files"),
    *("jpg", "jpeg", "png"),
}
_MASK_WORDS = {"mask", "masks", "seg", "segmentation", "segmentations", "gt", "groundtruth", "trimap", "trimaps"}
_GENERIC_WORDS = _FILLER_WORDS | _MASK_WORDS | SPLIT_WORDS.keys()
# A name that has only these generic words may still be a class, such as "raw" beside "cooked".
_POSSIBLE_CLASS_WORDS = {"raw", "full", "original", "mask", "v"}
_UNLABELLED_TOPICS = (("unlabelled",), ("unlabeled",), ("no", "label"), ("no", "labels"))

# This finds a mask word even inside another word. It is a quick test, before a name is divided into words.
MASK_WORD_PATTERN = re.compile("|".join(_MASK_WORDS), re.IGNORECASE)
# A split word and a filler word that are written as one, such as "trainset".
_JOINED_SPLIT_AND_FILLER = re.compile(f"^({'|'.join(SPLIT_WORDS)})({'|'.join(_FILLER_WORDS - {'v'})})$")


def nfc(name: str) -> str:
    """Return a name in Unicode's composed form, NFC.

    macOS stores accents apart from their letters and other systems join them, so one name can have two spellings.
    """
    return unicodedata.normalize("NFC", name)


def extension(name: str) -> str:
    """Return a file's extension in lower case and without the dot, or "" if it has none."""
    return name.rpartition(".")[2].lower() if "." in name else ""


def stem(name: str) -> str:
    """Return a file's name without its extension."""
    return name.rpartition(".")[0] or name


def is_clutter(name: str) -> bool:
    """Return whether a file or folder is hidden, or is one that systems make by themselves, such as Thumbs.db."""
    return name.startswith(".") or name.lower() in _CLUTTER_NAMES


def may_be_picture(name: str) -> bool:
    """Return whether a file with this name could be a picture.

    Pictures are recognised by their content, so only the names of other known kinds of file are ruled out.
    """
    return extension(name) not in _NON_PICTURE_EXTENSIONS and name.lower() not in _DOCUMENT_NAMES


def is_document(name: str) -> bool:
    """Return whether a file is named as a README or a licence is."""
    return not _DOCUMENT_NAMES.isdisjoint(words_in(name))


def is_shard(name: str) -> bool:
    """Return whether a file is named as a WebDataset shard is: as a tar file, compressed or not."""
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def words_in(name: str) -> list[str]:
    """Return the words of a name in lower case, without digits and punctuation.

    "TrainSet_v2" and "trainset-v2" both give "train", "set" and "v".
    """
    name_words = []
    for letters in split_words(name):
        name_words += _JOINED_SPLIT_AND_FILLER.sub(r"\1 \2", letters).split()
    return name_words


def split_of(name: str) -> str | None:
    """Return the split that a name mentions: "train", "val" or "test". Return None unless it mentions exactly one."""
    splits = {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def topic_words(name: str) -> tuple[str, ...]:
    """Return the words of a name that say what its pictures show, which are all but the split and filler words.

    "bullet train" gives "bullet", and "train_images" gives none.
    """
    return tuple(word for word in words_in(name) if word not in SPLIT_WORDS and word not in _FILLER_WORDS)


def is_generic_name(name: str) -> bool:
    """Return whether a folder's name is too generic for a class, as "images_part_1" and "masks" are."""
    name_words = set(words_in(name))
    if name_words <= _POSSIBLE_CLASS_WORDS:  # This includes a name without any words, such as "3".
        return False
    return name_words <= _GENERIC_WORDS


def is_unlabelled(name: str) -> bool:
    """Return whether a name says that its pictures have no labels, as "unlabeled_images" does."""
    return topic_words(name) in _UNLABELLED_TOPICS


def find_mask_word(name: str) -> str | None:
    """Return the first word of a name that stands for segmentation masks, such as "seg", or None."""
    return next((word for word in words_in(name) if word in _MASK_WORDS), None)
