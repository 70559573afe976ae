"""Runs the command line for `python -m sightsmith`."""

from sightsmith.cli import main

if __name__ == "__main__":
    main()
