"""How each family's description is stored in model.json, recipe.json and study.json."""

from collections.abc import Mapping
from typing import Any

from sightsmith.errors import require
from sightsmith.formats import Format
from sightsmith.networks.attention import AttentionStyle
from sightsmith.networks.coatnet import CoAtNetSpec
from sightsmith.networks.guest import GuestSpec
from sightsmith.networks.inception.spec import InceptionSpec
from sightsmith.networks.maxvit import MaxViTSpec
from sightsmith.networks.mbconv import MBConvStyle
from sightsmith.networks.network import Spec

_STYLES: dict[str, Format[Any]] = {
    "mbconv": Format(
        MBConvStyle,
        """norm stride_in expansion expand_from activation activate_pre_norm squeeze_from squeeze_activation
        squeeze_early final_norm bias pool same_padding eps""",
    ),
    "attention": Format(
        AttentionStyle, "relative head_size width_from expansion activation pool pool_before_norm shortcut_bias eps"
    ),
}
FAMILIES: dict[str, Format[Any]] = {
    "inception": Format(
        InceptionSpec,
        """size plan batch_norm five_by_five n_by_n three_by_three factor_activation reduction_activation reductions
        bottleneck widened_banks stem grid_reduction auxiliary lower_auxiliary first_stride first_pool width depth
        dropout""",
    ),
    "coatnet": Format(
        CoAtNetSpec,
        """size stem stem_widths stem_stride patch layout depths widths strides mixed_s3 mbconv attention head
        stochastic_depth""",
        **_STYLES,
    ),
    "maxvit": Format(MaxViTSpec, "size stem_width depths widths mbconv attention head stochastic_depth", **_STYLES),
    "timm": Format(GuestSpec, "size name stochastic_depth pad_to_patches model_args head_classes"),
}


def spec_to_values(spec: Spec) -> dict[str, Any]:
    return {"family": spec.family, **FAMILIES[spec.family].write(spec)}


def spec_from_values(values: Mapping[str, Any], source: object) -> Spec:
    fields = dict(values)
    family = str(fields.pop("family", None))
    require(
        family in FAMILIES,
        f'{source}: name a network to start from (base = "coatnet-0") or a family ({", ".join(FAMILIES)}).',
    )
    return FAMILIES[family].read(fields, source)
