"""Importing this module registers the catalogue's networks with timm, as `sightsmith_coatnet_0` and so on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sightsmith.support.errors import require, require_full_package
from sightsmith.support.libraries import explaining_imports
from sightsmith.support.quantities import Size, parse_size
from sightsmith.support.schema import with_changes

require_full_package("`import sightsmith.timm`")

with explaining_imports():
    from timm import layers, models
    from timm.models._features import FeatureGetterNet  # `timm.models` exports the other kinds, but not this one.
    from torch import nn

    from sightsmith.networks.catalogue import CATALOGUE
    from sightsmith.networks.conventions.channels import set_input_channels
    from sightsmith.networks.conventions.feature_maps import FeatureNetwork, Indices, resolve_indices
    from sightsmith.networks.conventions.inputs import describe_input, input_config
    from sightsmith.networks.conventions.timm_style import TimmStyleNetwork
    from sightsmith.networks.creation import build_with_classes, check_arguments, load_into, remove_unused_dropout
    from sightsmith.networks.network import Spec, StateDict
    from sightsmith.networks.weights.public import public_checkpoint_name, public_pretrained_config

_FEATURE_CLASSES = {"fx": models.FeatureGraphNet, "getter": FeatureGetterNet, "hook": models.FeatureHookNet}


def _create(
    name: str,
    spec: Spec,
    pretrained: bool = False,
    *,
    pretrained_cfg: Any = None,
    pretrained_cfg_overlay: dict[str, Any] | None = None,
    pretrained_model_args: Any = None,  # timm also passes each of these by its own name.
    cache_dir: str | Path | None = None,
    num_classes: int | None = None,
    in_chans: int | None = None,
    img_size: int | Size | None = None,
    global_pool: str = "avg",
    features_only: bool = False,
    out_indices: Indices = None,
    feature_cls: str = "list",
    output_stride: int | None = None,
    drop_rate: float | None = None,
    drop_path_rate: float = 0.0,
    drop_block_rate: float = 0.0,
    bn_momentum: float | None = None,
    bn_eps: float | None = None,
    dynamic_img_size: bool = True,  # Our networks take any size, so either value is met.
    device: Any = None,
    dtype: Any = None,
    **changes: Any,
) -> nn.Module:
    """Build one of our networks from the arguments of `timm.create_model`. Any others change its description."""
    require(not layers.is_scriptable(), f"TorchScript cannot compile {name}; use torch.export or torch.compile.")
    require(not drop_block_rate, f"{name} has no DropBlock; leave out drop_block_rate.")

    config = models.resolve_pretrained_cfg(name, pretrained_cfg, pretrained_cfg_overlay)
    in_chans = config.input_size[0] if in_chans is None else in_chans
    num_classes = config.num_classes if num_classes is None else num_classes
    check_arguments(num_classes, in_chans, features_only, out_indices)
    changed_spec = _change_spec(name, spec, parse_size(img_size or config.input_size[1:]), drop_path_rate, changes)
    if pretrained:
        _check_weights(name, config, spec, changed_spec)

    def build(num_classes: int, **_: Any) -> TimmStyleNetwork:
        return TimmStyleNetwork(build_with_classes(changed_spec, num_classes), num_classes, global_pool)

    def fit_weights(state: StateDict, network: TimmStyleNetwork) -> StateDict:
        # timm fetches the checkpoint. Our loader converts it, and refuses one that does not fit.
        load_into(network, changed_spec, state, Path(config.file or config.hf_hub_id or "The checkpoint"), in_chans)
        return network.state_dict()

    network = models.build_model_with_cfg(
        build,
        name,
        pretrained,
        pretrained_cfg=replace(config, first_conv=None).to_dict(),  # Without that name, timm leaves the filters to us.
        pretrained_filter_fn=fit_weights,
        cache_dir=cache_dir,
        num_classes=0 if features_only else num_classes,
        in_chans=in_chans,
        img_size=changed_spec.size,
    )
    if not pretrained:
        set_input_channels(network, in_chans, changed_spec.size, is_trained=False)
    network.in_chans = in_chans
    _check_output_stride(name, network, output_stride)
    remove_unused_dropout(network, num_classes, changes)
    if drop_rate is not None:
        network.head.dropout = nn.Dropout(drop_rate)
    _set_batch_norm(network, bn_momentum, bn_eps)

    first_conv = next(key for key, layer in network.named_modules() if isinstance(layer, nn.Conv2d))
    config_values = replace(config, first_conv=first_conv).to_dict()
    model: Any = network
    if features_only:
        changed_spec.align_grids(network)
        model = _as_feature_network(network, out_indices, feature_cls)
        del config_values["num_classes"], config_values["classifier"]
    describe_input(model, config_values, in_chans, changed_spec.size)
    return model.to(device=device, dtype=dtype)


def _change_spec(name: str, spec: Spec, size: Size, drop_path_rate: float, changes: dict[str, Any]) -> Spec:
    """Return the description with the caller's changes, and without auxiliary heads, which timm's programs ignore."""
    require(
        not drop_path_rate or spec.takes_stochastic_depth,
        f"{name} has no residual blocks to drop; leave out drop_path_rate.",
    )
    spec = with_changes(replace(spec, size=size), changes, name)
    return spec.for_training(drop_path_rate or None, auxiliary_heads=False)


def _check_weights(name: str, config: Any, spec: Spec, changed_spec: Spec) -> None:
    """Refuse `pretrained=True` if there are no weights, or if the public ones were not made for the changed network."""
    if config.file or config.state_dict:
        return
    require(
        config.has_weights,
        f"{name} has no public weights; give pretrained=False, or take one of "
        f"{', '.join(models.list_pretrained('sightsmith_*'))}.",
    )
    is_public = config.hf_hub_id == public_pretrained_config(spec).get("hf_hub_id")
    require(
        not is_public or public_checkpoint_name(changed_spec),
        f"The public weights of {name} were not made for these changes; leave them out, or give pretrained=False.",
    )


def _check_output_stride(name: str, network: TimmStyleNetwork, output_stride: int | None) -> None:
    """Refuse a limit on the stride that only dilation could keep."""
    stride = network.levels[-1].reduction
    require(
        output_stride is None or stride <= output_stride,
        f"{name} has no dilated form, and its last stride is {stride}; leave out output_stride.",
    )


def _set_batch_norm(network: nn.Module, momentum: float | None, eps: float | None) -> None:
    """Change these settings of every BatchNorm. None keeps the network's own."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = layer.momentum if momentum is None else momentum
            layer.eps = layer.eps if eps is None else eps


def _as_feature_network(network: TimmStyleNetwork, out_indices: Indices, feature_cls: str) -> nn.Module:
    """Return a module that gives the network's feature maps, with timm's own kind of `feature_info`."""
    indices = tuple(resolve_indices(out_indices, len(network.levels)))
    if feature_cls in _FEATURE_CLASSES:
        return _FEATURE_CLASSES[feature_cls](network, out_indices=indices)

    require(feature_cls == "list", f"feature_cls takes 'list', 'fx', 'getter' or 'hook', not {feature_cls!r}.")
    features = FeatureNetwork(network.trunk, network.levels, indices)
    features.feature_info = models.FeatureInfo(network.feature_info, indices)
    return features


def _register(name: str, spec: Spec) -> None:
    """Register one network with timm, with the tag of its public weights if it has any."""
    config = public_pretrained_config(spec) | input_config(spec)
    config |= {"input_size": (3, *spec.size), "classifier": "head.linear"}
    _, _, tag = (public_checkpoint_name(spec) or "").partition(".")
    default_cfgs.update(models.generate_default_cfgs({f"{name}.{tag}" if tag else name: config}))

    # timm takes the model's name from the function, and lists that name in the `__all__` of the function's module.
    entry_point: Callable[..., nn.Module] = partial(_create, name, spec)
    entry_point.__name__ = name
    entry_point.__module__ = __name__
    globals()[name] = models.register_model(entry_point)


default_cfgs: dict[str, Any] = {}  # timm looks for this name in the module that registers a model.
for _name, _entry in CATALOGUE.items():
    _register("sightsmith_" + _name.replace("-", "_"), _entry.spec)
