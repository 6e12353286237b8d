"""Names and defaults that users' programs and files depend on.

`public_names.json` must be a subset of the actual values: a dictionary may gain keys, a list may
gain elements but keeps its order, and any other value must be equal. Add entries to that file by
hand; never regenerate it. Its keys contain no module or class names, as those may change.
"""

import dataclasses
import inspect
import json
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import pytest
from pydantic import BaseModel

import pipeline
from detect.checkpoint import CheckpointMetadata
from detect.evaluation.scores import Score
from detect.labels.records import Detections, Labels
from detect.labels.splits import Split
from detect.models import NECKS
from detect.models.detector import Detector
from detect.models.settings import ModelSettings
from extract.features.cache import Cache, FeatureSet
from extract.features.finetune_metadata import FinetuneMetadata
from extract.features.preprocessing import Preprocessing
from extract.features.recipe import FeatureRecipe
from extract.features.result import ExtractionResult
from extract.features.storage import Provenance, VideoFeatures
from extract.features.training_videos import TrainingVideo
from pipeline.cli.app import create_app
from pipeline.finetuning.session import FinetuneResult
from pipeline.options.recipe import Recipe, get_settings_class
from pipeline.stages.results import CrossValidation, RunResult, TrainingResult
from pipeline.stages.status import CacheStatus

SNAPSHOT_PATH = Path(__file__).with_name("public_names.json")
REQUIRED = "<required>"
RESULT_CLASSES = {
    "run": RunResult,
    "extract": ExtractionResult,
    "extract.caches": Cache,
    "extract.features": FeatureSet,
    "extract.features.read": VideoFeatures,
    "train": TrainingResult,
    "train.cross_validation": CrossValidation,
    "run.split": Split,
    "detect": Detections,
    "finetune": FinetuneResult,
}
PUBLIC_METHODS = {"read"}
STORED_RECORD_CLASSES = {
    "feature_recipe": FeatureRecipe,
    "preprocessing": Preprocessing,
    "provenance": Provenance,
    "checkpoint_metadata": CheckpointMetadata,
    "checkpoint_metadata.labels": Labels,
    "checkpoint_metadata.trained_on": TrainingVideo,
    "finetune_metadata": FinetuneMetadata,
    "cache_status": CacheStatus,
}
# Together these create every optional submodule.
DETECTOR_VARIANTS = {
    **{neck: {"detector": neck} for neck in NECKS},
    "glformer-dense": {
        "detector": "glformer",
        "projection": "linear",
        "local_convolution": "dense",
        "downsampling": "convolution",
        "embedding_kernel": 3,
        "change_input": False,
        "towers": 2,
    },
}


def format_default(value):
    if value is inspect.Parameter.empty or value is dataclasses.MISSING:
        return REQUIRED
    return repr(value)


def describe_function(function):
    parameters = {}
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        kind = parameter.kind.description
        if parameter.kind is not parameter.KEYWORD_ONLY:
            kind = f"{kind} at index {index}"
        parameters[parameter.name] = f"{kind}, default {format_default(parameter.default)}"
    required_names = [name for name, text in parameters.items() if text.endswith(REQUIRED)]
    return {
        "parameters": parameters,
        "required": " ".join(required_names),  # a string, so that an addition fails
        "flag_keywords": sorted(parameters),
    }


def get_command_arguments(command_name):
    app = create_app([command_name])
    # Without the stack, the root app's `default_parameter` is ignored, which adds negative flags.
    with app.app_stack([command_name]):
        return app[command_name].assemble_argument_collection()


def describe_command(command_name):
    """Use only the command-line syntax, not the Python names or grouping of the parameters."""
    flags = {}
    positionals = {}
    choices = {}
    required_names = []
    for argument in get_command_arguments(command_name):
        if argument.children or not argument.parse:
            continue
        names = [name for name in argument.names if name.startswith("-")]
        token_count, _ = argument.token_count()
        default = format_default(argument.field_info.default)
        for name in names:
            if name in argument.negatives:
                flags[name] = f"negates {argument.name}"
            else:
                flags[name] = f"value count {token_count}, default {default}"
        if argument.index is not None:
            positionals[str(argument.index)] = argument.name
        if argument_choices := argument.get_choices():
            choices[argument.name] = sorted(argument_choices)
        if argument.required:
            required_names.append(argument.name)
    return {
        "flags": flags,
        "positionals": positionals,
        "choices": choices,
        "required": " ".join(sorted(required_names)),  # a string, so that an addition fails
    }


def get_field_defaults(record_class):
    defaults = {}
    if issubclass(record_class, BaseModel):
        for name, field in record_class.model_fields.items():
            default = field.get_default(call_default_factory=True)
            key = field.serialization_alias or name
            defaults[key] = REQUIRED if field.is_required() else format_default(default)
        return defaults
    for field in dataclasses.fields(record_class):
        has_factory = field.default_factory is not dataclasses.MISSING
        default = field.default_factory() if has_factory else field.default
        defaults[field.name] = format_default(default)
    return defaults


def get_attribute_names(result_class):
    names = set(get_field_defaults(result_class))
    for name, member in inspect.getmembers(result_class):
        if isinstance(member, property | cached_property) or name in PUBLIC_METHODS:
            names.add(name)
    return sorted(name for name in names if not name.startswith("_"))


def collect_exports():
    return sorted(name for name in pipeline.__all__ if hasattr(pipeline, name))


def collect_functions():
    exports = {name: getattr(pipeline, name) for name in collect_exports()}
    return {
        name: describe_function(value)
        for name, value in exports.items()
        if not inspect.isclass(value)
    }


def collect_result_attributes():
    attributes = {name: get_attribute_names(value) for name, value in RESULT_CLASSES.items()}
    attributes["evaluate"] = sorted(Score.__required_keys__ | Score.__optional_keys__)
    attributes["backbones"] = list(pipeline.backbones().columns)
    return attributes


def collect_commands():
    return {name: describe_command(name) for name in create_app([]) if not name.startswith("-")}


def collect_backbones():
    weights_by_backbone = pipeline.backbones().groupby("backbone")["weights"]
    return {
        backbone: {"default_weights": weights.iloc[0], "weights": sorted(weights)}
        for backbone, weights in weights_by_backbone
    }


def collect_recipe_names():
    paths = (files(pipeline) / "recipes").iterdir()
    return sorted(path.name.removesuffix(".toml") for path in paths if path.name.endswith(".toml"))


def collect_toml_defaults():
    tables = Recipe().model_dump(mode="json", by_alias=True)
    return {
        table_name: {key: json.dumps(value) for key, value in table.items()}
        for table_name, table in tables.items()
    }


def collect_stored_fields():
    return {name: get_field_defaults(value) for name, value in STORED_RECORD_CLASSES.items()}


def collect_detector_tensors():
    shapes = {}
    for name, overrides in DETECTOR_VARIANTS.items():
        settings = ModelSettings(width=40, levels=3, **overrides)
        tensors = Detector(settings, 12, 5).state_dict()
        shapes[name] = {key: str(list(tensor.shape)) for key, tensor in tensors.items()}
    return shapes


COLLECTORS = {
    "exports": collect_exports,
    "functions": collect_functions,
    "result_attributes": collect_result_attributes,
    "commands": collect_commands,
    "backbones": collect_backbones,
    "recipe_names": collect_recipe_names,
    "toml_defaults": collect_toml_defaults,
    "stored_fields": collect_stored_fields,
    "detector_tensors": collect_detector_tensors,
}


def find_differences(expected, actual, path):
    """Yield one line for each removal or change."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            if key in actual:
                yield from find_differences(value, actual[key], f"{path}/{key}")
            else:
                yield f"{path}: {key!r} was removed"
    elif isinstance(expected, list):
        missing_names = [name for name in expected if name not in actual]
        for name in missing_names:
            yield f"{path}: {name!r} was removed"
        actual_order = [name for name in actual if name in expected]
        if not missing_names and actual_order != expected:
            yield f"{path}: expected order {expected}, actual {actual_order}"
    elif actual != expected:
        yield f"{path}: expected {expected!r}, actual {actual!r}"


@pytest.mark.parametrize("section", COLLECTORS)
def test_snapshot_is_subset_of_actual_names(section):
    snapshot = json.loads(SNAPSHOT_PATH.read_text(encoding="utf-8"))
    actual = COLLECTORS[section]()
    differences = list(find_differences(snapshot[section], actual, section))
    if differences:
        pytest.fail("\n".join(["Incompatible changes:", *differences]), pytrace=False)


def test_new_stored_setting_declares_legacy_value():
    """Otherwise it would change the hashes, and its default would change older files."""
    snapshot = json.loads(SNAPSHOT_PATH.read_text(encoding="utf-8"))
    released_names_by_class = {
        Preprocessing: snapshot["stored_fields"]["preprocessing"],
        FeatureRecipe: snapshot["stored_fields"]["feature_recipe"],
    }
    for table_name in ("model", "training", "inference", "finetune"):
        released_names_by_class[get_settings_class(table_name)] = snapshot["toml_defaults"][
            table_name
        ]
    for settings_class, released_names in released_names_by_class.items():
        new_names = settings_class.model_fields.keys() - released_names.keys()
        assert new_names <= settings_class.get_legacy_values().keys()
