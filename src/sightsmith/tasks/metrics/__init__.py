"""The metrics of each task, which are gathered batch by batch."""
