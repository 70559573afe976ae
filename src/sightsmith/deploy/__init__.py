"""Models as files that run without sightsmith."""
