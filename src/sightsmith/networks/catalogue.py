"""The catalogue of named networks, and the ways to get a `Spec`: from a name, a TOML file or stored values."""

import inspect
import re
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
from sightsmith.networks.timm_models import pair  # noqa: F401 (a family can be read only once it is imported)
from sightsmith.networks.timm_models.spec import TimmSpec
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, closest_match, require
from sightsmith.support.files import PathLike
from sightsmith.support.formatting import shell_word
from sightsmith.support.quantities import parse_size

TIMM_PREFIX = "timm:"


@dataclass(frozen=True)
class CatalogueEntry:
    """A named network, with its paper's accuracy and its public weights, if it has them."""

    spec: Spec
    paper_top1: float | None = None  # in percent, on ImageNet at the network's size unless the note says otherwise
    paper_note: str = ""
    checkpoint: str | None = None  # timm's name for the public weights
    # The remaining fields are the preprocessing that the public weights need.
    crop_fraction: float = 0.95
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[float, float, float] = (0.5, 0.5, 0.5)


def _doubling_widths(first: int) -> tuple[int, ...]:
    """Return the widths of four stages, each twice as wide as the one before."""
    return first, 2 * first, 4 * first, 8 * first


def _coatnet(
    stem_width: int, depths: tuple[int, ...], widths: tuple[int, ...], head_size: int = 32, **other_fields: Any
) -> Spec:
    """Describe a CoAtNet of the paper."""
    return CoAtNetSpec(
        stem_widths=(stem_width, stem_width),
        depths=depths,
        widths=widths,
        attention=AttentionStyle(head_size=head_size),
        **other_fields,
    )


def _timm_coatnet(
    stem_width: int, depths: tuple[int, ...], first_width: int, first_generation: bool, **mbconv_changes: Any
) -> Spec:
    """Describe one of timm's "rw" CoAtNets, which depart from the paper but have public weights.

    Those of timm's first generation differ from the later ones in their squeeze-excitation and in a shortcut's bias.
    """
    mbconv = MBConvStyle(
        expand_from="input",
        activation="silu",
        activate_pre_norm=True,
        squeeze_from="expanded",
        squeeze_early=first_generation,
        squeeze_activation="relu" if first_generation else "silu",
        bias=False,
        pool="average",
    )
    return CoAtNetSpec(
        stem_widths=(stem_width // 2, stem_width),
        depths=depths,
        widths=_doubling_widths(first_width),
        mbconv=replace(mbconv, **mbconv_changes),
        attention=AttentionStyle(width_from="input", pool="average", shortcut_bias=not first_generation, eps=1e-6),
        head="norm-first",
    )


def _maxvit(stem_width: int, first_width: int, depths: tuple[int, ...]) -> Spec:
    """Describe a MaxViT of the paper."""
    return MaxViTSpec(stem_width=stem_width, widths=_doubling_widths(first_width), depths=depths)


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
_COATNET_TUTORIAL = CoAtNetSpec(
    stem="conv-activated",
    mbconv=MBConvStyle(final_norm=True, squeeze_from="expanded", squeeze_activation="gelu"),
    attention=AttentionStyle(pool_before_norm=True),
    head="plain",
)
_VIT_REL = CoAtNetSpec(stem="patch", stem_widths=(384, 384), layout="T", depths=(14,), widths=(384,), strides=(1,))
_DEPTHWISE = MBConvStyle(stride_in="depthwise")  # as in the models that the paper trained on JFT

CATALOGUE = {
    "googlenet": CatalogueEntry(_GOOGLENET, paper_top1=71.0),
    "inception-v2": CatalogueEntry(
        InceptionSpec(plan="v2", five_by_five="two-3x3", auxiliary="plain"), paper_top1=78.4
    ),
    "inception-v3": CatalogueEntry(
        InceptionSpec(), paper_top1=78.8, checkpoint="inception_v3.tv_in1k", crop_fraction=0.875
    ),
    "inception-v3-151": CatalogueEntry(
        InceptionSpec(size=(151, 151), first_stride=1), paper_top1=76.4, paper_note="76.6 at 299"
    ),
    "inception-v3-79": CatalogueEntry(
        InceptionSpec(size=(79, 79), first_stride=1, first_pool=False), paper_top1=75.2, paper_note="76.6 at 299"
    ),
    "inception-mini": CatalogueEntry(_INCEPTION_MINI),
    "inception-quick": CatalogueEntry(_INCEPTION_QUICK),
    "coatnet-0": CatalogueEntry(CoAtNetSpec(), paper_top1=81.6),
    "coatnet-1": CatalogueEntry(_coatnet(64, (2, 6, 14, 2), _doubling_widths(96)), paper_top1=83.3),
    "coatnet-2": CatalogueEntry(_coatnet(128, (2, 6, 14, 2), _doubling_widths(128)), paper_top1=84.1),
    "coatnet-3": CatalogueEntry(_coatnet(192, (2, 6, 14, 2), _doubling_widths(192)), paper_top1=84.5),
    "coatnet-4": CatalogueEntry(
        _coatnet(192, (2, 12, 28, 2), _doubling_widths(192)), paper_top1=87.9, paper_note="21K, at 384"
    ),
    "coatnet-5": CatalogueEntry(
        _coatnet(192, (2, 12, 28, 2), (256, 512, 1280, 2048), head_size=64, mbconv=_DEPTHWISE),
        paper_top1=89.77,
        paper_note="JFT, at 512",
    ),
    "coatnet-6": CatalogueEntry(
        _coatnet(192, (2, 4, 42, 2), (192, 384, 1536, 2048), head_size=128, mixed_s3=(8, 768), mbconv=_DEPTHWISE),
        paper_top1=90.45,
        paper_note="JFT-3B, at 512",
    ),
    "coatnet-7": CatalogueEntry(
        _coatnet(192, (2, 4, 42, 2), (256, 512, 2048, 3072), head_size=128, mixed_s3=(8, 1024), mbconv=_DEPTHWISE),
        paper_top1=90.88,
        paper_note="JFT-3B, at 512",
    ),
    "coatnet-0-tutorial": CatalogueEntry(_COATNET_TUTORIAL),
    "coatnet-mini": CatalogueEntry(_COATNET_MINI),
    "vit-rel": CatalogueEntry(_VIT_REL),
    "coatnet-nano-rw": CatalogueEntry(
        _timm_coatnet(
            64, (3, 4, 6, 3), 64, first_generation=False, stride_in="pool", activate_pre_norm=False, bias=True
        ),
        checkpoint="coatnet_nano_rw_224.sw_in1k",
        crop_fraction=0.9,
    ),
    "coatnet-0-rw": CatalogueEntry(
        _timm_coatnet(64, (2, 3, 7, 2), 96, first_generation=True, stride_in="pool"),
        checkpoint="coatnet_0_rw_224.sw_in1k",
    ),
    "coatnet-1-rw": CatalogueEntry(
        _timm_coatnet(64, (2, 6, 14, 2), 96, first_generation=True, stride_in="depthwise"),
        checkpoint="coatnet_1_rw_224.sw_in1k",
    ),
    "coatnet-2-rw": CatalogueEntry(
        _timm_coatnet(128, (2, 6, 14, 2), 128, first_generation=False, stride_in="depthwise"),
        checkpoint="coatnet_2_rw_224.sw_in12k_ft_in1k",
    ),
    "maxvit-t": CatalogueEntry(
        MaxViTSpec(),
        paper_top1=83.62,
        checkpoint="maxvit_tiny_tf_224.in1k",
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    ),
    "maxvit-s": CatalogueEntry(_maxvit(64, 96, (2, 2, 5, 2)), paper_top1=84.45),
    "maxvit-b": CatalogueEntry(_maxvit(64, 96, (2, 6, 14, 2)), paper_top1=84.95),
    "maxvit-l": CatalogueEntry(_maxvit(128, 128, (2, 6, 14, 2)), paper_top1=85.17),
    "maxvit-xl": CatalogueEntry(_maxvit(192, 192, (2, 6, 14, 2)), paper_top1=88.51, paper_note="21K, at 384"),
}


def find_spec(model: PathLike | Spec, size: Any = None) -> Spec:
    """Return the description behind a catalogue name, `timm:NAME` or a TOML file, optionally at another size."""
    if isinstance(model, Spec):
        spec = model
    elif str(model).lower().endswith(".toml"):
        spec = spec_from_table(schema.read_toml(Path(model)), model)
    else:
        spec = _spec_from_name(str(model))
    return spec if size is None else replace(spec, size=parse_size(size))


def _spec_from_name(name: str) -> Spec:
    """Return the description behind a catalogue name, `timm:NAME`, or the name of a user's own family."""
    if name.startswith(TIMM_PREFIX):
        return TimmSpec.from_name(name.removeprefix(TIMM_PREFIX))

    name = name.strip()
    if name.lower() in CATALOGUE:
        return CATALOGUE[name.lower()].spec

    own_families = [family.family for family in Spec.descendants() if not family.is_built_in()]
    if name in own_families:
        return spec_from_values({"family": name}, name)

    spellings = {known.lower(): known for known in (*own_families, *CATALOGUE)}
    raise SightsmithError(
        f"There is no model '{name}'; did you mean '{spellings[closest_match(name, spellings)]}'? "
        "(`sightsmith models` lists ours; timm's are written timm:NAME, and your own need --import FILE.py.)"
    )


def spec_from_table(table: Mapping[str, Any], source: object) -> Spec:
    """Parse a user's TOML table: a whole description, or changes to the network that its `base` names.

    With both `base` and `family`, that family takes the base's values. `source` says where the table comes from, and
    begins any error message.
    """
    values = dict(table)
    if "base" not in values:
        return spec_from_values(values, source)

    base_name = str(values.pop("base"))
    base = _spec_from_name(base_name)
    if "family" not in values:
        return schema.with_changes(base, values, source)

    family = _require_family(str(values.pop("family")), values.pop("module", None), source)
    require(
        issubclass(family, type(base)),
        f"{source}: the family '{family.family}' is not a subclass of {type(base).__name__}, so it cannot take the "
        f"values of {base_name}; name another base, or none.",
    )
    return schema.with_changes(base, values, source, subclass=family)


def spec_to_values(spec: Spec) -> dict[str, Any]:
    """Return a description as the plain values that are stored.

    A user's own family is stored with the name of its module. That name is shown in a message, but never imported.
    """
    require(
        _find_family(spec.family, spec.defining_module) is type(spec),
        f"Another class has the family '{spec.family}'; set another `family`, or make the description anew.",
    )
    values = {"family": spec.family}
    if not spec.is_built_in():
        values["module"] = spec.defining_module
    return values | schema.to_plain_values(spec)


def spec_from_values(values: Mapping[str, Any], source: object) -> Spec:
    """Parse what `spec_to_values` gives. A user's own family must have been imported already."""
    fields = dict(values)
    require(
        "family" in fields,
        f'{source}: name a network to start from (base = "coatnet-0") or a family ({_family_names()}).',
    )
    family = _require_family(str(fields.pop("family")), fields.pop("module", None), source)
    return schema.parse(family, fields, source)


def _require_family(family: str, module: object, source: object) -> type[Spec]:
    """Return the class of a family, or else say what to import. `module` is the name that was stored with it."""
    if spec_class := _find_family(family, module):
        missing_methods = ", ".join(sorted(spec_class.__abstractmethods__))
        require(not missing_methods, f"{source}: the family '{family}' lacks the method {missing_methods}; define it.")
        return spec_class

    # Anyone may have written the stored name, so it goes into the advice only if it is no more than a module's name.
    if isinstance(module, str) and re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", module) and module != "__main__":
        file = shell_word(module.replace(".", "/") + ".py")
        raise SightsmithError(
            f"{source} holds a network of the family '{family}', whose code is not stored; add --import {file} "
            f"(with its folder), or in Python `import {module}` first. A file exported from it needs neither."
        )
    raise SightsmithError(
        f"{source}: there is no family '{family}' among {_family_names()}; if it is your own, add --import FILE.py "
        "with the file that defines it, or in Python import or define its class first."
    )


def _family_names() -> str:
    """Return the names of the families that can be built, for a message."""
    families = [subclass.family for subclass in Spec.descendants() if not inspect.isabstract(subclass)]
    return ", ".join(dict.fromkeys(families))


def _find_family(family: str, module: object) -> type[Spec] | None:
    """Return the subclass of `Spec` that has this family name, or None.

    If several have it, a built-in one comes first, and then one that `module` defines. Among equals the latest
    definition counts, because a notebook's cell may have been run again.
    """
    candidates = [subclass for subclass in Spec.descendants() if subclass.family == family]
    return max(
        reversed(candidates),
        key=lambda subclass: (subclass.is_built_in(), subclass.defining_module == module),
        default=None,
    )
