"""Finding, downloading and loading pretrained weights."""
