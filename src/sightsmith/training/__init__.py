"""`train` and `demo`. `steps` lists what a run does."""
