import inspect
import pickle
import runpy
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import pipeline
from detect.inference.settings import InferenceSettings
from extract.common.markers import Flag
from pipeline.cli.app import run_command
from pipeline.cli.commands import COMMANDS
from pipeline.commands.detect import detect
from pipeline.options import recipe as recipe_module
from pipeline.options.public_functions import create_public_function
from pipeline.options.recipe import Recipe, resolve_settings
from pipeline.stages import detection
from tests.commands import run_cli

GENERATOR_PATH = Path(__file__).parents[2] / "scripts" / "generate_reference.py"


class ExtendedSettings(InferenceSettings):
    min_seconds: Annotated[float, Flag("The shortest detection.")] = 0.5


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(GENERATOR_PATH))


def test_generated_files_are_current(generator):
    for path, expected_text in generator["generate_files"]().items():
        assert path.read_text(encoding="utf-8") == expected_text, f"run {GENERATOR_PATH.name}"


def test_one_new_field_reaches_flags_toml_keywords_and_reference(generator, tmp_path, monkeypatch):
    class ExtendedRecipe(Recipe):
        inference: ExtendedSettings = ExtendedSettings()

    values = []

    def record_value(*_, recipe, **__):
        values.append(recipe.inference.min_seconds)
        raise pipeline.Refusal("recorded")

    monkeypatch.setattr("pipeline.options.recipe.Recipe", ExtendedRecipe)
    monkeypatch.setattr(detection, "detect_in_features", record_value)
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text("[inference]\nmin_seconds = 2")
    arguments = ["detect", "--features=f", "--checkpoint=c", "--out=o.json"]
    run_command(arguments)
    run_command([*arguments, f"--recipe={recipe_path}"])
    run_command([*arguments, f"--recipe={recipe_path}", "--min-seconds=3"])
    with pytest.raises(pipeline.Refusal, match="recorded"):
        create_public_function.__wrapped__(detect)("f", "c", min_seconds=4)
    assert values == [0.5, 2, 3, 4]
    assert "`--min-seconds`" in generator["generate_reference"]()
    assert "`min_seconds`" in generator["generate_api"]()
    assert "min_seconds: float | None" in generator["generate_keywords"]()


def test_unset_option_differs_from_default_value(tmp_path):
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text("[extract]\nstride = 4\nwindow = 8\nnvdec = true")
    options = {"stride": 16, "window": None, "nvdec": False, "fps": None}
    settings = resolve_settings(recipe_path, options, ["extract"]).extract
    assert (settings.stride, settings.window, settings.nvdec) == (16, 8, False)
    assert settings.model_fields_set == {"stride", "window", "nvdec"}


@pytest.mark.parametrize(
    ("command_name", "table_name", "setting_name"),
    [
        ("finetune", "finetune", "mirror"),
        ("extract", "slurm", "detach"),
        ("run", "extract", "nvdec"),
    ],
)
def test_negative_flag_overrides_recipe(
    tmp_path, monkeypatch, command_name, table_name, setting_name
):
    values = []

    def record_value(*arguments):
        table = getattr(resolve_settings(*arguments), table_name)
        values.append(getattr(table, setting_name))
        raise pipeline.Refusal("recorded")

    monkeypatch.setattr(recipe_module, "resolve_settings", record_value)
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text(f"{table_name}.{setting_name} = true")
    flags = {"videos": "videos", "out": "out", "recipe": recipe_path}
    if command_name == "finetune":
        flags["annotations"] = "labels.csv"
    run_cli(command_name, **flags)
    run_cli(command_name, **flags, **{f"no_{setting_name}": True})
    assert values == [True, False]


@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_has_no_duplicate_flag(command_name):
    names = [parameter.name for parameter in COMMANDS[command_name].list_flags()]
    assert len(names) == len(set(names))


def test_public_function_lists_settings_and_can_be_pickled():
    assert inspect.signature(pipeline.extract).parameters["stride"].default is None
    assert pickle.loads(pickle.dumps(pipeline.extract)) is pipeline.extract


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"colour": "red"}, "colour: no such setting"),
        ({"stride": [1]}, "stride: Input should be"),
        ({"partition": "main", "sbatch": 5}, "sbatch: Input should be"),
    ],
)
def test_invalid_setting_keyword_is_rejected_by_name(options, expected_message):
    with pytest.raises(pipeline.Refusal, match=expected_message):
        pipeline.extract("videos", "out", **options)


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: pipeline.run(5), "videos must be"),
        (lambda: pipeline.run([5]), "videos must be"),
        (lambda: pipeline.extract("v", None), "out must be"),
        (lambda: pipeline.extract("v"), "argument: 'out'"),
        (lambda: pipeline.train(np.ones(3), "a", "b"), "features must be"),
        (lambda: pipeline.train("f", "a", "b", subset=3), "subset must be"),
        (lambda: pipeline.evaluate({}, "a"), "detections must be"),
        (lambda: pipeline.export("d", "o", format="csv", threshold="high"), "threshold must be"),
        (lambda: pipeline.run("v", "s3://bucket/x"), "is a URL"),
        (lambda: pipeline.extract("v", Path("http://host/x")), "is a URL"),
    ],
)
def test_invalid_argument_is_rejected_by_name(call, expected_message):
    with pytest.raises(pipeline.Refusal, match=expected_message):
        call()


def test_deeply_nested_recipe_is_rejected(tmp_path):
    recipe_path = tmp_path / "deep.toml"
    recipe_path.write_text("a = " + "[" * 5000 + "]" * 5000)
    with pytest.raises(pipeline.Refusal, match=r"deep\.toml"):
        pipeline.extract(tmp_path, tmp_path, recipe=recipe_path)
