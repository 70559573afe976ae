"""An MkDocs hook that adds the README and the changelog to the built manual."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PAGES_FROM_ROOT = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}


def on_files(files: Files, config: Any) -> Files:
    """Add the two pages, with their links changed to work from within the manual. MkDocs calls this by its name."""
    for page, source in PAGES_FROM_ROOT.items():
        text = (ROOT / source).read_text("utf-8")
        content = text.replace("](docs/", "](").replace("CHANGELOG.md", "changelog.md")
        files.append(File.generated(config, page, content=content))
    return files
