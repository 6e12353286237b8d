import typing
from pathlib import Path

import pytest

import pipeline
from pipeline.options.recipe import resolve_settings


class DataFrame:
    """Like the class of that name in polars."""


def test_data_frame_of_another_library_is_rejected():
    with pytest.raises(pipeline.Refusal, match=r"annotations must be .* a pandas DataFrame"):
        pipeline.read_labels(DataFrame())


def test_empty_sbatch_list_keeps_recipe_options(tmp_path):
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text('[slurm]\npartition = "main"\nsbatch = ["account=lab"]')
    assert resolve_settings(recipe_path, {"sbatch": []}, ["slurm"]).slurm.sbatch == ("account=lab",)


def test_weights_list_rejects_entry_that_is_not_a_path():
    with pytest.raises(pipeline.Refusal, match=r"weights: .* text, a path or None"):
        pipeline.extract("videos", "out", weights=[False])


def test_fetch_takes_path_object(tiny_backbone):
    (description,) = pipeline.fetch(tiny_backbone["backbone"], Path(tiny_backbone["weights"]))
    assert description.endswith(f"({tiny_backbone['weights']})")


def test_type_hints_of_public_functions_can_be_resolved():
    for name in set(pipeline.__all__) - {"Refusal", "backbones"}:
        assert typing.get_type_hints(getattr(pipeline, name)), name
