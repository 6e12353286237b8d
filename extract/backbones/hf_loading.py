"""Loading transformers models strictly, without running code from the hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from extract.backbones.classifiers import MODEL_DATASET, Classifier
from extract.backbones.downloads import create_hub_error, summarize_error
from extract.backbones.hf_network import HubNetwork, get_clip_frame_count
from extract.backbones.state_dicts import Tensors, raise_for_invalid_keys, remove_key_prefix
from extract.common.errors import CommandError

_DIRECTORY_HINT = "Download it on another machine and pass it with --weights DIRECTORY."
# transformers adds a pooler to these model types, which most of their checkpoints lack.
_OPTIONAL_POOLER_MODEL_TYPES = {"vit", "deit", "vivit"}
# Substrings of the keys that only pre-training uses.
_PRETRAINING_KEY_PARTS = ("decoder.", "encoder_to_decoder.", "mask_token", "pooler.")


@dataclass(frozen=True)
class HubModel:
    network: HubNetwork
    classifier: Classifier | None


@dataclass(frozen=True)
class _LoadResult:
    model: Any
    missing_keys: list[str]
    unexpected_keys: list[str]


def load_hub_model(source: str) -> HubModel:
    """`source` is a model id or a directory."""
    import transformers

    with translate_errors(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        is_video = get_clip_frame_count(config) is not None
        has_head = any(name.endswith("Classification") for name in config.architectures or ())
        model_class = _select_auto_class(is_video=is_video, has_head=has_head)
        result = _load_pretrained(model_class, source, config, trust_remote_code=False)
    unexpected_keys = [key for key in result.unexpected_keys if not _is_pretraining_key(key)]
    raise_for_invalid_keys(
        f"The weights of {source} do not match its config.json",
        {"missing": result.missing_keys, "unexpected": unexpected_keys},
    )
    model = getattr(result.model, "vision_model", result.model)  # of an image-text model, as CLIP
    classifier = None
    if has_head:
        head = _pop_head(model, source)
        classifier = build_classifier(head, config, dataset=MODEL_DATASET, is_video=is_video)
    return HubModel(HubNetwork(model, is_video=is_video).eval(), classifier)


def load_finetuned(
    name: str, tensors: Tensors, architecture: dict[str, Any], path: Path
) -> nn.Module:
    """Load `tensors` through transformers, which converts the names that older releases used."""
    import transformers

    state_dict = remove_key_prefix(tensors, "model.")
    with translate_errors(name):
        config = transformers.AutoConfig.for_model(**json.loads(architecture["config"]))
        # The stored class may be an inner one, such as CLIPVisionTransformer, with no public name.
        model_class: Any = getattr(transformers, architecture["class"], None)
        model_class = model_class or transformers.MODEL_MAPPING[type(config)]
        result = _load_pretrained(model_class, None, config, state_dict=state_dict)
    missing_keys = [key for key in result.missing_keys if not key.startswith("classifier.")]
    raise_for_invalid_keys(
        f"{path} does not hold {name} weights",
        {"missing": missing_keys, "unexpected": result.unexpected_keys},
    )
    if hasattr(result.model, "classifier"):
        result.model.classifier = nn.Identity()
    return HubNetwork(result.model, is_video=get_clip_frame_count(config) is not None).eval()


def build_classifier(
    head: nn.Linear, config: Any, *, dataset: str, is_video: bool
) -> Classifier | None:
    """Return None if `config.id2label` has no class names."""
    names = [config.id2label[class_index] for class_index in range(head.out_features)]
    if names[0] == "LABEL_0":  # transformers' placeholder
        return None
    if not is_video:  # ImageNet's names are lists of synonyms
        names = [name.split(",")[0] for name in names]
    return Classifier(
        dataset=dataset,
        layers={"action": head},
        load_space_names=lambda _space: names,
        class_kind="actions" if is_video else "objects",
    )


def create_unsupported_error(source: str, reason: str) -> CommandError:
    return CommandError(f"{source} cannot be used as this backbone: {reason}.")


@contextmanager
def translate_errors(source: str) -> Iterator[None]:
    """Raise transformers' errors as `CommandError`, and suppress its logs and progress bars."""
    from transformers.utils import logging

    previous_verbosity = logging.get_verbosity()
    had_progress_bar = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub client and the model classes raise many exception types
        if isinstance(error, OSError) and not Path(source).is_dir():
            raise create_hub_error(source, error, hint=_DIRECTORY_HINT) from error
        raise create_unsupported_error(source, summarize_error(error).rstrip(".")) from error
    finally:
        logging.set_verbosity(previous_verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()


def _select_auto_class(*, is_video: bool, has_head: bool) -> Any:
    import transformers

    if not has_head:
        return transformers.AutoModel
    if is_video:
        return transformers.AutoModelForVideoClassification
    return transformers.AutoModelForImageClassification


def _load_pretrained(
    model_class: Any, source: str | None, config: Any, **options: Any
) -> _LoadResult:
    has_head = model_class.__name__.endswith("Classification")
    if config.model_type in _OPTIONAL_POOLER_MODEL_TYPES and not has_head:
        options["add_pooling_layer"] = False
    with torch.random.fork_rng([]):
        model, report = model_class.from_pretrained(
            source,
            config=config,
            dtype=torch.float32,
            weights_only=True,
            use_kernels=False,  # the default downloads and runs code from the hub
            output_loading_info=True,
            **options,
        )
    return _LoadResult(model, sorted(report["missing_keys"]), sorted(report["unexpected_keys"]))


def _is_pretraining_key(key: str) -> bool:
    return any(key_part in key for key_part in _PRETRAINING_KEY_PARTS)


def _pop_head(model: Any, source: str) -> nn.Linear:
    """Replace `model.classifier` with an identity, and return its linear layer."""
    head = model.classifier
    if isinstance(head, nn.Sequential):
        head = head[-1]
    if not isinstance(head, nn.Linear):
        reason = f"its classifier is a {type(head).__name__}, expected one linear layer"
        raise create_unsupported_error(source, reason)
    model.classifier = nn.Identity()
    return head
