"""What is stored: the run folder, the pictures that a run has seen, and opening the files of every release."""
