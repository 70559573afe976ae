"""The version of sightsmith."""

VERSION = "0.3.0"
