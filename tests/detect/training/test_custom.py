"""Necks and boundary losses that are named as `module:Name`."""

import linecache
import sys
from types import ModuleType

import pytest
import torch

import pipeline
from detect.checkpoint import load_checkpoint, read_checkpoint_metadata
from detect.models import NECKS, import_custom_neck
from detect.models.necks import get_neck_class
from detect.models.settings import ModelSettings
from detect.settings import DetectorSettings
from detect.training.custom import check_detector_settings, read_custom_sources
from extract.common.errors import CommandError
from tests.features import write_labels, write_toy_set

MODULE_NAME = "user_components"
MODULE_SOURCE = """
from torch import nn

class Neck(nn.Module):
    def __init__(self, dimension, width, levels, settings):
        super().__init__()
        self.levels = levels
        self.embedding = nn.Linear(dimension, width)
        self.tied_embedding = self.embedding
        self.norm = nn.BatchNorm1d(width)

    def forward(self, inputs, mask):
        hidden = self.norm(self.embedding(inputs).mT).mT
        return [hidden[:, :: 2**level] for level in range(self.levels)]

class FullRateNeck(Neck):
    def forward(self, inputs, mask):
        return [self.embedding(inputs)] * self.levels

class TwoArgumentNeck(nn.Module):
    def __init__(self, dimension, width):
        super().__init__()

def compute_l1_loss(predicted, target):
    return (predicted - target).abs().sum(-1)

def compute_mean_loss(predicted, target):
    return (predicted - target).abs().mean()

def compute_unary_loss(predicted):
    return predicted.sum(-1)
"""
CUSTOM_NECK = f"{MODULE_NAME}:Neck"
CUSTOM_LOSS = f"{MODULE_NAME}:compute_l1_loss"


@pytest.fixture(autouse=True)
def module_path(tmp_path, monkeypatch):
    """An importable module that has not been imported."""
    path = tmp_path / f"{MODULE_NAME}.py"
    path.write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield path
    sys.modules.pop(MODULE_NAME, None)


@pytest.fixture
def train_toy_detector(tmp_path):
    labels_path = write_labels(tmp_path / "labels.csv", write_toy_set(tmp_path / "features"))

    def train_toy_detector(*, detector="convnet", boundary_loss="diou"):
        recipe_path = tmp_path / "recipe.toml"
        recipe_path.write_text(
            "[model]\nwidth = 8\nmembers = 1\n"
            f"[training]\nepochs = 2\nboundary_loss = '{boundary_loss}'"
        )
        result = pipeline.train(
            tmp_path / "features",
            labels_path,
            tmp_path / "model",
            recipe=recipe_path,
            detector=detector,
        )
        return result.checkpoint

    return train_toy_detector


def parse_settings(*, detector="convnet", boundary_loss="diou"):
    return DetectorSettings.parse(
        {"model": {"detector": detector}, "training": {"boundary_loss": boundary_loss}}
    )


def edit_module(module_path, old_text, new_text):
    module_path.write_text(MODULE_SOURCE.replace(old_text, new_text))
    del sys.modules[MODULE_NAME]


@pytest.mark.parametrize("setting_name", ["detector", "boundary_loss"])
@pytest.mark.parametrize("value", ["other", "module:", ":Name", ".module:Name", "a/b.py:Name"])
def test_settings_reject_malformed_reference(setting_name, value):
    with pytest.raises(CommandError, match=f"{setting_name}.*module:.ame"):
        parse_settings(**{setting_name: value})


def test_settings_do_not_import_reference():
    parse_settings(detector=CUSTOM_NECK, boundary_loss=CUSTOM_LOSS)
    assert MODULE_NAME not in sys.modules


@pytest.mark.parametrize("neck_name", NECKS)
def test_import_custom_neck_ignores_built_in_neck(neck_name):
    module_names = set(sys.modules)
    import_custom_neck(ModelSettings(detector=neck_name))
    assert set(sys.modules) == module_names


@pytest.mark.parametrize(
    ("neck_name", "message"),
    [
        ("absent_package.necks:Neck", r"Cannot import absent_package\.necks.*PYTHONPATH"),
        (f"{MODULE_NAME}:Absent", "does not define Absent"),
    ],
)
def test_import_custom_neck_rejects_missing_module_or_name(neck_name, message):
    with pytest.raises(CommandError, match=message):
        import_custom_neck(ModelSettings(detector=neck_name))


@pytest.mark.parametrize(
    ("source", "message"),
    [("import absent_dependency", r"'absent_dependency'\.$"), ("class Neck(", "SyntaxError")],
)
def test_import_custom_neck_reports_error_inside_module(module_path, source, message):
    module_path.write_text(source)
    with pytest.raises(CommandError, match=message):
        import_custom_neck(ModelSettings(detector=CUSTOM_NECK))


@pytest.mark.parametrize(
    ("setting_name", "attribute_name", "message"),
    [
        ("detector", "compute_l1_loss", r"subclass of torch\.nn\.Module"),
        ("detector", "TwoArgumentNeck", r"\(dimension, width, levels, settings\)"),
        ("boundary_loss", "absent", r"training\.boundary_loss.*does not define absent"),
        ("boundary_loss", "TwoArgumentNeck", "must be a function"),
        ("boundary_loss", "nn", "must be a function"),
        ("boundary_loss", "compute_unary_loss", r"must accept the arguments \(predicted, target\)"),
    ],
)
def test_check_detector_settings_rejects_wrong_interface(setting_name, attribute_name, message):
    settings = parse_settings(**{setting_name: f"{MODULE_NAME}:{attribute_name}"})
    with pytest.raises(CommandError, match=message):
        check_detector_settings(settings)


def test_get_neck_class_does_not_trigger_lazy_import(monkeypatch):
    requested_names = []
    module = ModuleType(MODULE_NAME)
    module.__getattr__ = requested_names.append
    monkeypatch.setitem(sys.modules, MODULE_NAME, module)
    with pytest.raises(CommandError, match="does not define Neck"):
        get_neck_class(ModelSettings(detector=CUSTOM_NECK))
    assert "Neck" not in requested_names


def test_custom_neck_loads_only_after_import(train_toy_detector, tmp_path):
    path = train_toy_detector(detector=CUSTOM_NECK)
    expected = pipeline.detect(tmp_path / "features", path).segments
    del sys.modules[MODULE_NAME]
    message = rf"import {MODULE_NAME}.*\[model\] table of --recipe"
    with pytest.raises(CommandError, match=message):
        load_checkpoint(path)
    assert read_checkpoint_metadata(path).settings.model.detector == CUSTOM_NECK
    assert MODULE_NAME not in sys.modules
    import_custom_neck(ModelSettings(detector=CUSTOM_NECK))
    assert len(expected)
    assert pipeline.detect(tmp_path / "features", path).segments.equals(expected)


def test_checkpoint_has_trained_buffers_of_custom_neck(train_toy_detector):
    (member,) = load_checkpoint(train_toy_detector(detector=CUSTOM_NECK)).members
    assert member.neck.norm.running_mean.any()


def test_load_checkpoint_reports_edited_neck(train_toy_detector, module_path):
    path = train_toy_detector(detector=CUSTOM_NECK)
    edit_module(module_path, "self.norm", "self.batch_norm")
    import_custom_neck(ModelSettings(detector=CUSTOM_NECK))
    with pytest.raises(CommandError, match=f"current definition of the neck {CUSTOM_NECK}"):
        load_checkpoint(path)


def test_custom_loss_changes_weights_and_is_not_imported_on_load(train_toy_detector):
    (default_member,) = load_checkpoint(train_toy_detector()).members
    path = train_toy_detector(boundary_loss=CUSTOM_LOSS)
    del sys.modules[MODULE_NAME]
    (custom_member,) = load_checkpoint(path).members
    assert MODULE_NAME not in sys.modules
    assert not torch.equal(custom_member.boundaries.weight, default_member.boundaries.weight)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detector": f"{MODULE_NAME}:FullRateNeck"}, "must return a list of tensors"),
        ({"boundary_loss": f"{MODULE_NAME}:compute_mean_loss"}, "one loss per point"),
    ],
)
def test_train_rejects_wrong_output_shape(train_toy_detector, options, message):
    with pytest.raises(CommandError, match=message):
        train_toy_detector(**options)


@pytest.mark.parametrize("options", [{"detector": CUSTOM_NECK}, {"boundary_loss": CUSTOM_LOSS}])
def test_train_reuses_checkpoint_until_module_is_edited(
    train_toy_detector, module_path, caplog, options
):
    train_toy_detector(**options)
    train_toy_detector(**options)
    assert caplog.text.count("Reusing") == 1
    edit_module(module_path, ".abs()", ".square()")
    train_toy_detector(**options)
    assert caplog.text.count("Reusing") == 1


def test_read_custom_sources_reads_notebook_definitions(monkeypatch):
    """A notebook's module has no file, and its cells exist only in `linecache`."""
    cell_name = "<cell 1>"
    cache_entry = (len(MODULE_SOURCE), None, MODULE_SOURCE.splitlines(keepends=True), cell_name)
    monkeypatch.setitem(linecache.cache, cell_name, cache_entry)
    module = ModuleType(MODULE_NAME)
    exec(compile(MODULE_SOURCE, cell_name, "exec"), vars(module))
    monkeypatch.setitem(sys.modules, MODULE_NAME, module)
    settings = parse_settings(detector=CUSTOM_NECK, boundary_loss=CUSTOM_LOSS)
    neck_source, loss_source = read_custom_sources(settings)
    assert "BatchNorm1d" in neck_source
    assert ".abs().sum(-1)" in loss_source
