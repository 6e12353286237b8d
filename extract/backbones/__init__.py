"""Pretrained networks by name.

A family is one module that defines:

- `RELEASES`: for each of its keys in `FAMILIES`, the published weights, with the default first.
- `build_backbone(name, weights)`: returns a `Backbone`.
- `build_network(name, tensors, architecture)`: returns the network, without a classifier, that
  fine-tuned `tensors` are then loaded into.
- `get_map_function(network)`: returns the network's `Backbone.map_function`.

If a library converts tensor names between its releases, the family defines
`load_finetuned(name, tensors, architecture, path)` instead of `build_network`.
"""

from importlib import import_module
from types import ModuleType

from extract.backbones.backbone import Backbone
from extract.backbones.finetuned import load_finetuned_backbone
from extract.backbones.releases import Release, Weights, resolve_weights
from extract.common.errors import CommandError
from extract.features.finetune_metadata import get_weights_path, read_finetune_metadata

# Maps a backbone name to its module. A key that ends in a colon is followed by a model name.
FAMILIES = {
    "slowfast": "slowfast",
    "i3d": "i3d",
    "i3d-rgb": "i3d",
    "i3d-flow": "i3d",
    "r2plus1d": "r2plus1d",
    "r2plus1d-18": "r2plus1d",
    "mvit": "mvit",
    "timesformer": "timesformer",
    "omnivore": "omnivore",
    "motionformer": "motionformer",
    "timm:": "timm_models",
    "hf:": "hf_models",
}


def resolve_family(name: str) -> str:
    """Return the key of `FAMILIES` for a backbone name."""
    prefix, colon, model_name = name.partition(":")
    family = prefix.lower() + colon
    if family not in FAMILIES or (colon and not model_name):
        choices = ", ".join(f"{key}<model>" if key.endswith(":") else key for key in FAMILIES)
        raise CommandError(f"There is no backbone {name!r}. Set --backbone to one of: {choices}.")
    return family


def get_releases(family: str) -> dict[str, Release]:
    return _import_family(family).RELEASES[family]


def load_backbone(name: str, weights: str | None = None) -> Backbone:
    """`weights` is a release name or a path. None selects the family's default release."""
    family = resolve_family(name)
    module = _import_family(family)
    releases = get_releases(family)
    is_release = (weights or "").lower() in releases
    metadata = None if is_release else read_finetune_metadata(weights)
    if metadata:
        if resolve_family(metadata.backbone) != family:
            raise CommandError(
                f"--weights {weights} holds a fine-tuned {metadata.backbone}, "
                f"but --backbone is {name}."
            )
        return load_finetuned_backbone(module, metadata, get_weights_path(weights))
    resolved_weights = resolve_weights(weights, releases)
    normalized_name = family + name[len(family) :]  # only the model name is case-sensitive
    backbone = module.build_backbone(normalized_name, resolved_weights)
    _check_downloaded_release(backbone, resolved_weights)
    return backbone


def _import_family(family: str) -> ModuleType:
    return import_module(f"{__name__}.{FAMILIES[family]}")


def _check_downloaded_release(backbone: Backbone, weights: Weights) -> None:
    """Compare the classifier's dataset with the release's, as some files have no published hash."""
    if not (weights.release and weights.paths):
        return
    dataset = backbone.classifier.dataset if backbone.classifier else None
    if dataset != weights.release.classes:
        raise CommandError(
            f"{weights.paths[0]} does not hold the {weights.name} weights: its classifier's "
            f"dataset is {dataset or 'unknown'}, expected {weights.release.classes or 'unknown'}. "
            "Delete the file."
        )
