"""Our networks against their papers: costs, switches and formulas, and the errors for a wrong description."""

import itertools
from dataclasses import replace

import pytest
import torch
from helpers import TINY, randomised
from torch import nn

from sightsmith import SightsmithError
from sightsmith.networks.attention import AttentionStyle, RelativeAttention, resize_bias_table
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.cost import count_multiply_adds, count_parameters, record_calls
from sightsmith.networks.creation import create_model
from sightsmith.networks.inception.plans import Conv
from sightsmith.networks.inception.spec import Builder, InceptionSpec
from sightsmith.networks.inspection import describe_model
from sightsmith.networks.layers import StochasticDepth
from sightsmith.networks.maxvit import MaxViTSpec, PartitionedAttention

TINY_MAXVIT = MaxViTSpec(size=(64, 64), stem_width=8, depths=(1, 1), widths=(32, 32))


@pytest.mark.parametrize(
    ("name", "size", "millions", "billions"),
    [
        ("coatnet-0", 224, 25, 4.2),
        ("coatnet-0", 384, 25, 13.4),
        ("coatnet-1", 224, 42, 8.4),
        ("coatnet-2", 224, 75, 15.7),
        ("coatnet-3", 224, 168, 34.7),
        ("coatnet-3", 512, 168, 203.1),
        ("coatnet-4", 384, 275, 189.5),
        ("coatnet-5", 512, 688, 812),
        ("coatnet-7", 512, 2440, 2586),
        ("maxvit-t", 224, 31, 5.6),
        ("maxvit-t", 384, 31, 17.7),
        ("maxvit-s", 224, 69, 11.7),
        ("maxvit-b", 224, 119, 24.2),
        ("maxvit-l", 224, 212, 43.9),
        ("maxvit-xl", 224, 475, 97.8),
        ("inception-v3", 299, 23.83, 5.71),
        ("googlenet", 224, 7.00, 1.58),
    ],
)
def test_cost_is_the_papers(name, size, millions, billions):
    model = describe_model(name, size)
    assert model["parameters"] == pytest.approx(millions * 1e6, rel=0.01)
    assert model["multiply_adds"] == pytest.approx(billions * 1e9, rel=0.04)
    assert sum(stage["multiply_adds"] for stage in model["stages"]) == model["multiply_adds"]


@pytest.mark.parametrize(("name", "count"), [("inception-v3", 27_161_264), ("googlenet", 6_998_552 + 6_379_728)])
def test_exact_parameters_with_auxiliary_heads(name, count):
    with torch.device("meta"):
        assert count_parameters(create_model(name)) == count


@pytest.mark.parametrize("name", ["coatnet-mini", "inception-mini"])
def test_minis_have_about_a_million_parameters_and_run_from_32_to_96(name):
    network = create_model(name, 10)
    assert 0.8e6 < count_parameters(network) < 1.25e6
    for side in (32, 96):
        assert network(torch.randn(2, 3, side, side)).shape == (2, 10)


def test_inception_v2_follows_table_1():
    stages = describe_model("inception-v2")["stages"][:4]
    assert [(stage["grid"][0], stage["width"]) for stage in stages] == [(35, 288), (35, 288), (17, 768), (8, 2048)]
    with torch.device("meta"):
        trunk = create_model("inception-v2").trunk
    assert [len(trunk.stages[name]) for name in ("fine", "middle", "coarse")] == [3, 1 + 5, 1 + 2]
    assert not any(layer.kernel_size == (5, 5) for layer in trunk.modules() if isinstance(layer, nn.Conv2d))


def test_the_three_inputs_cost_nearly_the_same():
    costs = [describe_model(f"inception-v3{suffix}")["multiply_adds"] for suffix in ("", "-151", "-79")]
    assert max(costs) / min(costs) < 1.15


@pytest.mark.parametrize(
    ("kernel", "switch", "saving"),
    [
        (5, {"five_by_five": "two-3x3"}, 0.28),
        (3, {"three_by_three": "asymmetric"}, 1 / 3),
        (3, {"three_by_three": "two-2x2"}, 1 / 9),
    ],
)
def test_factorisation_savings(kernel, switch, saving):
    def cost(spec):
        module = nn.Sequential(*Builder(spec).convolution(4, Conv(4, kernel)).layers)
        with record_calls(module) as calls:
            assert module(torch.zeros(1, 4, 400, 400)).shape == (1, 4, 400, 400)
        return count_multiply_adds(calls, module)

    assert 1 - cost(InceptionSpec(**switch)) / cost(InceptionSpec()) == pytest.approx(saving, abs=0.003)


INCEPTION_SWITCHES = {
    "five_by_five": ["whole", "two-3x3"],
    "three_by_three": ["asymmetric", "two-2x2"],
    "n_by_n": ["whole"],
    "factor_activation": ["linear"],
    "reduction_activation": ["linear"],
    "widened_banks": [False],
    "stem": ["whole", "factorised"],
    "grid_reduction": ["pool-first", "widen-first", "parallel"],
    "auxiliary": ["none", "plain", "batch-norm"],
    "lower_auxiliary": ["none", "plain"],
    "batch_norm": [True, False],
    "first_stride": [1],
    "first_pool": [False],
    "width": [0.2],
    "depth": [2.0],
}


def assert_every_parameter_learns(network, size):
    """Check that a backward pass gives every parameter a gradient, those of auxiliary heads too."""
    network(torch.randn(2, 3, *size), with_auxiliary=True).square().sum().backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize(
    ("name", "size"), [("inception-mini", (32, 41)), ("inception-v3", (75, 90)), ("googlenet", (40, 33))]
)
def test_every_inception_switch_changes_the_network_and_trains(name, size):
    base = replace(find_spec(name, size), width=0.1)
    base_layers = repr(base.build(3))
    for field, values in INCEPTION_SWITCHES.items():
        for value in set(values) - {getattr(base, field)}:
            network = replace(base, **{field: value}).build(3)
            no_such_layer = name == "googlenet" and field in ("n_by_n", "widened_banks", "factor_activation")
            assert (repr(network) == base_layers) == no_such_layer, field
            assert_every_parameter_learns(network, size)


def test_half_the_depth_keeps_each_stages_output():
    whole = describe_model(InceptionSpec(depth=1.0))["stages"]
    half = describe_model(InceptionSpec(depth=0.5))["stages"]
    assert [stage["width"] for stage in half] == [stage["width"] for stage in whole]
    assert all(a["parameters"] < 0.8 * b["parameters"] for a, b in zip(half[1:4], whole[1:4], strict=True))


def test_grid_reductions_rank_in_cost_as_the_paper_says():
    spec = find_spec("inception-v3")
    costs = [
        describe_model(replace(spec, grid_reduction=order))["multiply_adds"]
        for order in ("pool-first", "parallel", "widen-first")
    ]
    assert costs == sorted(set(costs))


@pytest.mark.parametrize("size", [(75, 75), (139, 400), (299, 299), (363, 363)])
def test_auxiliary_head_works_wherever_the_trunk_does(size):
    network = create_model("inception-v3", 4, size=size, width=0.1)
    pictures = torch.randn(2, 3, *size)
    assert network(pictures, with_auxiliary=True).shape == (2, 2, 4)
    assert network(pictures).shape == (2, 4)


def test_too_small_a_size_names_the_smallest():
    with pytest.raises(SightsmithError, match="--size 75 or more"):
        create_model("inception-v3", size=74, width=0.1)


@pytest.mark.parametrize(
    "changes",
    [
        {"layout": "CC"},
        {"layout": "TC"},
        {"stem": "patch"},
        {"stem": "conv-activated"},
        {"head": "plain"},
        {"head": "hidden"},
        {"layout": "CCT", "depths": [1, 1, 1], "widths": [8, 8, 16], "mixed_s3": [2, 8]},
        {"attention": {"relative": False}},
        {"attention": {"head_size": 4}},
        {"attention": {"pool_before_norm": True}},
        {"mbconv": {"norm": "layer"}},
        {"mbconv": {"stride_in": "depthwise"}},
        {"mbconv": {"stride_in": "pool"}},
        {"mbconv": {"final_norm": True}},
        {"mbconv": {"squeeze_from": "expanded"}},
        {"stochastic_depth": 0.5},
    ],
    ids=str,
)
def test_every_coatnet_switch_changes_the_network_and_trains_on_an_odd_grid(changes):
    def build_and_run(**changes):
        torch.manual_seed(0)
        network = create_model(TINY, 3, size="37x51", **changes)
        return network, network(torch.randn(8, 3, 37, 51))

    network, logits = build_and_run(**changes)
    _, unchanged_logits = build_and_run()
    assert not torch.equal(logits, unchanged_logits)
    assert_every_parameter_learns(network, (37, 51))


@pytest.mark.parametrize("built_for", [(3, 5), (2, 2)])
def test_relative_attention_is_the_papers_formula(built_for):
    height, width, heads, size = 3, 5, 2, 4
    attention = randomised(RelativeAttention(6, heads * size, built_for, AttentionStyle(head_size=size))).double()
    x = torch.randn(1, height, width, 6).double()
    table = resize_bias_table(attention.bias.table, (2 * height - 1, 2 * width - 1))
    query, key, value = attention.qkv(x)[0].unflatten(2, (3, heads, size)).unbind(2)

    # This is equation 3, for one head and one query position i at a time.
    positions = list(itertools.product(range(height), range(width)))
    expected = torch.zeros(height, width, heads, size).double()
    for head, i in itertools.product(range(heads), positions):
        weights = {}
        for j in positions:
            w = table[head, i[0] - j[0] + height - 1, i[1] - j[1] + width - 1]
            weights[j] = torch.exp(query[i][head] @ key[j][head] / size**0.5 + w)
        expected[i][head] = sum(weights[j] * value[j][head] for j in positions) / sum(weights.values())
    torch.testing.assert_close(attention(x)[0], attention.project(expected.flatten(2)))


def test_bias_tables_resize_height_and_width_apart():
    by_row = torch.arange(-2.0, 3)[None, :, None].expand(1, 5, 5)
    resized = resize_bias_table(by_row, (5, 11))
    torch.testing.assert_close(resized, by_row[:, :, :1].expand(1, 5, 11))
    assert resize_bias_table(by_row, (9, 5))[0, 4].abs().max() < 1e-6


@pytest.mark.parametrize("spread", [False, True])
def test_maxvit_padding_is_never_attended_to(spread):
    style = AttentionStyle(head_size=4, relative=False)
    padded = randomised(PartitionedAttention(8, (4, 4), spread, style, 0))
    exact = PartitionedAttention(8, (3, 2), spread, style, 0)
    exact.load_state_dict(padded.state_dict())
    x = torch.randn(2, 3, 2, 8)
    torch.testing.assert_close(padded(x), exact(x))


def test_maxvit_trains_at_any_size():
    assert_every_parameter_learns(create_model(TINY_MAXVIT, 3, size="70x45"), (70, 45))


def test_stochastic_depth_drops_whole_pictures_and_keeps_the_mean():
    torch.manual_seed(0)
    output = StochasticDepth(0.25)(torch.ones(4000, 2, 1, 1))
    assert torch.equal(output[:, 0], output[:, 1])
    assert (output == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert output.mean() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "densenet121", "levit_128s"]
)
def test_timm_models_offer_taps_and_logits(name):
    network = create_model(f"timm:{name}", 3).eval()
    pictures = torch.randn(2, 3, *find_spec(f"timm:{name}").size)
    assert network(pictures).shape == (2, 3)
    network.use_transfer_head(network.trunk.head_taps, 5)
    assert len(network.head.taps) > 1
    assert network(pictures).shape == (2, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "coatnet-0"\ndepht = [1]', "did you mean 'depths'"),
        ('base = "coatnet-0"\nhead_size = 64', "did you mean 'attention.head_size'"),
        ('base = "coatnet-0"\n[mbconv]\nnorm = "group"', "'mbconv.norm' should be 'batch' or 'layer'"),
        ('base = "coatnet-0"\nlayout = "CCT"', "needs 3 entries"),
        ('base = "coatnet-0"\nattention.head_size = 50', "does not divide into heads of 50"),
        ('base = "inception-v3"\nwidth = "2"', "'width' should be a valid number"),
        ('base = "coatnet0"', "did you mean 'coatnet-0'"),
        ('family = "timm"\nname = "hf-hub:some/repo"', "timm has no model"),
        ("width = 2", "name a network to start from"),
        ("width = ", "not valid TOML"),
    ],
)
def test_bad_descriptions_name_the_cause(tmp_path, text, message):
    (tmp_path / "net.toml").write_text(text)
    with pytest.raises(SightsmithError, match=message):
        describe_model(tmp_path / "net.toml")


def test_design_notes():
    for name in ("inception-v3", "inception-v2", "googlenet", "coatnet-0"):
        assert describe_model(name)["notes"] == []
    [note] = describe_model(replace(find_spec("coatnet-0"), widths=(96, 32, 384, 768)))["notes"]
    assert "s2 shrinks the representation abruptly, from 56×56×96 to 28×28×32" in note
    notes = describe_model(InceptionSpec(three_by_three="asymmetric"))["notes"]
    assert "Stage fine uses n×1 factors on a 35×35 grid" in notes[0]
