"""Getting a picture's path or name back from the URL that a labelling tool wrote in its place."""

import re
from urllib.parse import parse_qs, unquote, urlsplit

# Label Studio puts eight hexadecimal digits before the name of a file that is uploaded.
_UPLOADED_FILE = re.compile(r"(?:^|/)[0-9a-f]{8}-(?P<name>[^/]+)$")


def path_in_url(url: str) -> str:
    """Return the path in a URL such as /data/local-files/?d=leaf%201.jpg or s3://bucket/leaf.jpg.

    Text that is no URL only has its percent escapes decoded.
    """
    if "://" not in url and "?d=" not in url:
        return unquote(url)

    # These characters occur in file names, but the parser takes brackets for an IPv6 host and a plus for a space.
    escaped_url = url.replace("[", "%5B").replace("]", "%5D").replace("+", "%2B")
    parts = urlsplit(escaped_url)
    query = parse_qs(parts.query)
    return query["d"][0] if "d" in query else unquote(parts.path)


def upload_name_in_url(url: str) -> str | None:
    """Return the `upload_name` of the file at a URL, or None if it is not the URL of an upload to Label Studio."""
    match = _UPLOADED_FILE.search(path_in_url(url))
    return upload_name(match["name"]) if match else None


def upload_name(file_name: str) -> str:
    """Return, in lower case, what Label Studio makes of a file's name: spaces become _, and punctuation is dropped."""
    return re.sub(r"[^-\w.]", "", file_name.strip().replace(" ", "_")).casefold()
