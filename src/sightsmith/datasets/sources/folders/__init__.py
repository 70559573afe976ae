"""Reading class folders, on disk or in a zip archive."""
