"""Finding, downloading and loading pretrained weights.

`public.py` finds the file, which `repository.py` downloads from the hub. `checkpoint_config.py`, `provenance.py` and
`recognition.py` tell which network it is for. `loading.py` puts it into the network, renamed by `conversion.py`.
"""
