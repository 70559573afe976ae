"""`predict` and `explain`."""
