"""A trunk gives the stages that are asked for, and refuses a name that it lacks."""

import pytest
import torch
from helpers import FAMILIES, small_network

from sightsmith import SightsmithError


@pytest.mark.parametrize("family", FAMILIES)
def test_an_unknown_stage_is_refused_with_the_names_of_the_stages(family):
    spec, network = small_network(family)
    pictures = torch.zeros(1, 3, *spec.size)
    stages = list(network.trunk.widths)
    assert network.trunk(pictures, stages).keys() >= set(stages)
    with pytest.raises(SightsmithError) as raised:
        network.trunk(pictures, [stages[0], "s33"])
    assert str(raised.value) == f"This network has no stage 's33'; its stages are {', '.join(stages)}."


def test_one_name_is_not_read_letter_by_letter():
    spec, network = small_network("coatnet-0")
    with pytest.raises(SightsmithError, match=r"as a list, such as \['s3'\]"):
        network.trunk(torch.zeros(1, 3, *spec.size), "s3")


def test_with_auxiliary_is_not_switched_on_by_text():
    spec, network = small_network("inception-mini")
    with pytest.raises(SightsmithError, match="takes True or False"):
        network(torch.zeros(1, 3, *spec.size), with_auxiliary="false")


@pytest.mark.parametrize("family", ["inception-quick", "timm:test_vit"])
def test_the_checks_do_not_break_a_compiled_graph(family):
    spec, network = small_network(family)
    pictures = torch.rand(1, 3, *spec.size)
    compiled = torch.compile(network, backend="eager", fullgraph=True)
    with torch.no_grad():
        torch.testing.assert_close(compiled(pictures), network(pictures))
