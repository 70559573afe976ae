"""The shape of the source that docs/architecture.md promises, beyond the layers that `make lint` checks."""

from graphlib import TopologicalSorter

import grimp


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("sightsmith", cache_dir=None)  # It counts late imports, and those for types alone.
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules - {"sightsmith"}}
    assert len(imports) > 100
    TopologicalSorter(imports).prepare()  # This raises a CycleError that names the files of a circle.
