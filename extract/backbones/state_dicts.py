"""Converting state dicts, and loading them strictly."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from extract.common.console import format_name_list
from extract.common.errors import CommandError

type Tensors = dict[str, Tensor]
# Maps a pattern to its `re.sub` replacement, or to None to drop the keys that match.
type KeyRules = Mapping[str, str | Callable[[re.Match[str]], str] | None]


def get_checkpoint_tensors(network: nn.Module) -> Tensors:
    """Return the tensors as files store them, which may differ from the layout in memory."""
    return getattr(network, "get_checkpoint_tensors", network.state_dict)()


def remove_key_prefix(tensors: Tensors, prefix: str) -> Tensors:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items()}


def rename_keys(tensors: Tensors, rules: KeyRules) -> Tensors:
    """Apply `rules` to every key, in order."""
    renamed_tensors = {}
    for key, tensor in tensors.items():
        new_key = _rename_key(key, rules)
        if new_key is not None:
            renamed_tensors[new_key] = tensor
    return renamed_tensors


def _rename_key(key: str, rules: KeyRules) -> str | None:
    for pattern, replacement in rules.items():
        if replacement is not None:
            key = re.sub(pattern, replacement, key)
        elif re.search(pattern, key):
            return None
    return key


def build_uninitialized[Network: nn.Module](factory: Callable[[], Network]) -> Network:
    """Build a network for `load_strictly`, skipping random initialisation, which takes seconds."""
    with torch.device("meta"):
        network = factory()
    return network.to_empty(device="cpu")


def load_strictly[Network: nn.Module](
    network: Network, tensors: Tensors, *, source: Path | str, network_name: str
) -> Network:
    """Copy `tensors` into `network` and set it to eval mode. All keys and shapes must match."""
    targets = network.state_dict()
    # Old files lack batch norm's step counter, which inference never reads.
    counters = {key: torch.tensor(0) for key in targets if key.endswith("num_batches_tracked")}
    tensors = counters | tensors
    common_keys = [key for key in targets if key in tensors]
    keys_by_problem = {
        "missing": [key for key in targets if key not in tensors],
        "unexpected": [key for key in tensors if key not in targets],
        "of the wrong shape": [
            key for key in common_keys if tensors[key].shape != targets[key].shape
        ],
    }
    raise_for_invalid_keys(f"{source} does not hold {network_name} weights", keys_by_problem)
    for key, target in targets.items():  # not load_state_dict, whose hooks may rewrite keys
        target.copy_(tensors[key].detach())
    return network.eval()


def raise_for_invalid_keys(summary: str, keys_by_problem: Mapping[str, Sequence[str]]) -> None:
    """Raise a `CommandError` that starts with `summary` if any problem has keys."""
    descriptions = [
        f"{len(keys)} {problem} ({format_name_list(keys, 2)})"
        for problem, keys in keys_by_problem.items()
        if keys
    ]
    if descriptions:
        raise CommandError(f"{summary}. Invalid tensors: {'; '.join(descriptions)}.")


def pop_heads(
    tensors: Tensors, spaces_by_prefix: Mapping[str, str], dimension: int
) -> dict[str, nn.Linear]:
    """Remove the heads with `dimension` inputs from `tensors`, and return them by label space."""
    heads = {}
    for prefix, space in spaces_by_prefix.items():
        weight = tensors.get(f"{prefix}.weight")
        bias = tensors.get(f"{prefix}.bias")
        if weight is None or bias is None or weight.numel() != bias.numel() * dimension:
            continue
        heads[space] = build_linear_layer(weight.reshape(-1, dimension), bias)
        del tensors[f"{prefix}.weight"]
        del tensors[f"{prefix}.bias"]
    return heads


def build_linear_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    parameters = {"weight": weight.detach().float(), "bias": bias.detach().float()}
    layer.load_state_dict(parameters, assign=True)
    return layer
