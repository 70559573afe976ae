"""The named networks, and descriptions from names, TOML files and stored values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sightsmith.networks.attention import AttentionStyle
from sightsmith.networks.coatnet import CoAtNetSpec
from sightsmith.networks.inception.spec import InceptionSpec
from sightsmith.networks.maxvit import MaxViTSpec
from sightsmith.networks.mbconv import MBConvStyle
from sightsmith.networks.network import Spec
from sightsmith.networks.timm_models.spec import TimmSpec
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, nearest, require
from sightsmith.support.files import PathLike

TIMM_PREFIX = "timm:"


@dataclass(frozen=True)
class Entry:
    spec: Spec
    paper_top1: float | None = None  # percent, on ImageNet at the entry's size unless the note says otherwise
    paper_note: str = ""
    checkpoint: str | None = None  # timm's name for the public weights
    crop_fraction: float = 0.95  # these three are the preprocessing that they were trained with
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[float, float, float] = (0.5, 0.5, 0.5)


def _coatnet(stem: int, depths: tuple[int, ...], widths: tuple[int, ...], heads: int = 32, **more: Any) -> Spec:
    attention = AttentionStyle(head_size=heads)
    return CoAtNetSpec(stem_widths=(stem, stem), depths=depths, widths=widths, attention=attention, **more)


def _doubling(first: int) -> tuple[int, ...]:
    return first, 2 * first, 4 * first, 8 * first


def _rw(stem: int, depths: tuple[int, ...], width: int, early: bool, **mbconv: Any) -> Spec:
    """timm's reading, which the public weights were trained in. `early` marks its first generation."""
    style = MBConvStyle(
        expand_from="input",
        activation="silu",
        activate_pre_norm=True,
        squeeze_from="expanded",
        squeeze_early=early,
        squeeze_activation="relu" if early else "silu",
        bias=False,
        pool="average",
    )
    return CoAtNetSpec(
        stem_widths=(stem // 2, stem),
        depths=depths,
        widths=_doubling(width),
        mbconv=replace(style, **mbconv),
        attention=AttentionStyle(width_from="input", pool="average", shortcut_bias=not early, eps=1e-6),
        head="norm-first",
    )


def _maxvit(stem: int, width: int, depths: tuple[int, ...]) -> Spec:
    return MaxViTSpec(stem_width=stem, widths=_doubling(width), depths=depths)


_GOOGLENET = InceptionSpec(
    size=(224, 224),
    plan="googlenet",
    batch_norm=False,
    stem="whole",
    grid_reduction="pool-first",
    auxiliary="plain",
    lower_auxiliary="plain",
    dropout=0.4,
)
_INCEPTION_MINI = InceptionSpec(size=(32, 32), plan="mini", five_by_five="two-3x3")
_INCEPTION_QUICK = InceptionSpec(
    size=(32, 32),
    plan="plain",
    grid_reduction="parallel-pools",
    first_stride=1,
    first_pool=False,
    auxiliary="none",
    width=0.75,
    dropout=0.0,
)
# Its pools, last stride and head were chosen on CIFAR-10's training set, for accuracy in a given time on a CPU.
_COATNET_MINI = CoAtNetSpec(
    size=(32, 32),
    stem_widths=(32, 64),
    depths=(1, 2, 1, 1),
    widths=(64, 128, 128, 192),
    strides=(2, 2, 2, 1),
    mbconv=MBConvStyle(stride_in="pool"),
    head="norm-first",
)
_TUTORIAL = CoAtNetSpec(
    stem="conv-activated",
    mbconv=MBConvStyle(final_norm=True, squeeze_from="expanded", squeeze_activation="gelu"),
    attention=AttentionStyle(pool_before_norm=True),
    head="plain",
)
_VIT_REL = CoAtNetSpec(stem="patch", stem_widths=(384, 384), layout="T", depths=(14,), widths=(384,), strides=(1,))
_DEPTHWISE = MBConvStyle(stride_in="depthwise")  # the paper's JFT models

CATALOGUE = {
    "googlenet": Entry(_GOOGLENET, 71.0),
    "inception-v2": Entry(InceptionSpec(plan="v2", five_by_five="two-3x3", auxiliary="plain"), 78.4),
    "inception-v3": Entry(InceptionSpec(), 78.8, checkpoint="inception_v3.tv_in1k", crop_fraction=0.875),
    "inception-v3-151": Entry(InceptionSpec(size=(151, 151), first_stride=1), 76.4, "76.6 at 299"),
    "inception-v3-79": Entry(InceptionSpec(size=(79, 79), first_stride=1, first_pool=False), 75.2, "76.6 at 299"),
    "inception-mini": Entry(_INCEPTION_MINI),
    "inception-quick": Entry(_INCEPTION_QUICK),
    "coatnet-0": Entry(CoAtNetSpec(), 81.6),
    "coatnet-1": Entry(_coatnet(64, (2, 6, 14, 2), _doubling(96)), 83.3),
    "coatnet-2": Entry(_coatnet(128, (2, 6, 14, 2), _doubling(128)), 84.1),
    "coatnet-3": Entry(_coatnet(192, (2, 6, 14, 2), _doubling(192)), 84.5),
    "coatnet-4": Entry(_coatnet(192, (2, 12, 28, 2), _doubling(192)), 87.9, "21K, at 384"),
    "coatnet-5": Entry(
        _coatnet(192, (2, 12, 28, 2), (256, 512, 1280, 2048), 64, mbconv=_DEPTHWISE), 89.77, "JFT, at 512"
    ),
    "coatnet-6": Entry(
        _coatnet(192, (2, 4, 42, 2), (192, 384, 1536, 2048), 128, mixed_s3=(8, 768), mbconv=_DEPTHWISE),
        90.45,
        "JFT-3B, at 512",
    ),
    "coatnet-7": Entry(
        _coatnet(192, (2, 4, 42, 2), (256, 512, 2048, 3072), 128, mixed_s3=(8, 1024), mbconv=_DEPTHWISE),
        90.88,
        "JFT-3B, at 512",
    ),
    "coatnet-0-tutorial": Entry(_TUTORIAL),
    "coatnet-mini": Entry(_COATNET_MINI),
    "vit-rel": Entry(_VIT_REL),
    "coatnet-nano-rw": Entry(
        _rw(64, (3, 4, 6, 3), 64, early=False, stride_in="pool", activate_pre_norm=False, bias=True),
        checkpoint="coatnet_nano_rw_224.sw_in1k",
        crop_fraction=0.9,
    ),
    "coatnet-0-rw": Entry(
        _rw(64, (2, 3, 7, 2), 96, early=True, stride_in="pool"), checkpoint="coatnet_0_rw_224.sw_in1k"
    ),
    "coatnet-1-rw": Entry(
        _rw(64, (2, 6, 14, 2), 96, early=True, stride_in="depthwise"), checkpoint="coatnet_1_rw_224.sw_in1k"
    ),
    "coatnet-2-rw": Entry(
        _rw(128, (2, 6, 14, 2), 128, early=False, stride_in="depthwise"),
        checkpoint="coatnet_2_rw_224.sw_in12k_ft_in1k",
    ),
    "maxvit-t": Entry(
        MaxViTSpec(), 83.62, checkpoint="maxvit_tiny_tf_224.in1k", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)
    ),
    "maxvit-s": Entry(_maxvit(64, 96, (2, 2, 5, 2)), 84.45),
    "maxvit-b": Entry(_maxvit(64, 96, (2, 6, 14, 2)), 84.95),
    "maxvit-l": Entry(_maxvit(128, 128, (2, 6, 14, 2)), 85.17),
    "maxvit-xl": Entry(_maxvit(192, 192, (2, 6, 14, 2)), 88.51, "21K, at 384"),
}


def find_spec(model: PathLike | Spec, size: Any = None) -> Spec:
    """The description behind a catalogue name, `timm:NAME` or a TOML file, optionally at another size."""
    if isinstance(model, Spec):
        spec = model
    elif str(model).lower().endswith(".toml"):
        spec = spec_from_table(schema.read_toml(Path(model)), model)
    else:
        spec = _named(str(model))
    return spec if size is None else replace(spec, size=schema.parse_size(size))


def _named(name: str) -> Spec:
    if name.startswith(TIMM_PREFIX):
        return TimmSpec.named(name.removeprefix(TIMM_PREFIX))
    name = name.strip().lower()
    if name not in CATALOGUE:
        raise SightsmithError(
            f"There is no model '{name}'; did you mean '{nearest(name, CATALOGUE)}'? "
            "(`sightsmith models` lists ours; timm's are written timm:NAME.)"
        )
    return CATALOGUE[name].spec


def spec_from_table(table: Mapping[str, Any], source: object) -> Spec:
    """What a user writes: a whole description, or changes to the named `base`."""
    values = dict(table)
    if "base" in values:
        return schema.changed(_named(str(values.pop("base"))), values, source)
    return spec_from_values(values, source)


def spec_to_values(spec: Spec) -> dict[str, Any]:
    """A user's own family is stored with the name of its module, which is only ever shown."""
    kind, module = type(spec), spec.home
    values = {"family": spec.family} | ({} if spec.is_built_in() else {"module": module})
    require(
        _family(spec.family, module) is kind,
        f"Another class has the family '{spec.family}'; set another `family`, or make the description anew.",
    )
    return values | schema.plain(spec)


def spec_from_values(values: Mapping[str, Any], source: object) -> Spec:
    fields = dict(values)
    family, module = str(fields.pop("family", None)), fields.pop("module", None)
    if kind := _family(family, module):
        return schema.parse(kind, fields, source)
    require(
        module is None,
        f"{source} holds a network of the family '{family}', whose code is not stored; in Python, `import {module}` "
        "(or define the class) before you open it, or use a file exported from it.",
    )
    known = ", ".join(dict.fromkeys(kind.family for kind in Spec.descendants()))
    raise SightsmithError(f'{source}: name a network to start from (base = "coatnet-0") or a family ({known}).')


def _family(name: str, module: object) -> type[Spec] | None:
    """Ours first, then that module's. The latest definition counts, as when a notebook's cell is run again."""
    named = [kind for kind in Spec.descendants() if kind.family == name]
    return max(reversed(named), key=lambda kind: (kind.is_built_in(), kind.home == module), default=None)
