"""TOML recipes, whose settings override the defaults and are overridden by flags."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import Field

from detect.evaluation.settings import EvaluationSettings
from detect.settings import DetectorSettings
from extract.common.errors import CommandError
from extract.common.settings import Settings
from extract.common.text import read_text
from extract.settings import ExtractSettings
from pipeline.cluster.settings import SlurmSettings
from pipeline.finetuning.settings import FinetuneSettings
from pipeline.options.arguments import Names, PathLike, format_flag, parse_names, parse_path

_MAX_RECIPE_BYTES = 100_000
_BUILTIN_DIRECTORY = Path(__file__).parents[1] / "recipes"


class SubsetSettings(Settings):
    train: tuple[str, ...] = Field((), description="The subsets to train on, like --subset.")
    test: tuple[str, ...] = Field((), description="The subsets to score on, like --test-subset.")


class Recipe(DetectorSettings):
    """Each field is a TOML table."""

    extract: ExtractSettings = ExtractSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    slurm: SlurmSettings = SlurmSettings()
    subsets: SubsetSettings = SubsetSettings()
    evaluation: EvaluationSettings = EvaluationSettings()

    def resolve_training_subsets(self, override: Names) -> list[str]:
        return parse_names(override or self.subsets.train)

    def resolve_test_subsets(self, override: Names) -> list[str]:
        return parse_names(override or self.subsets.test)


def get_settings_class(table_name: str) -> type[Settings]:
    return type(Recipe.model_fields[table_name].default)


def select_overrides(options: Mapping[str, object], *table_names: str) -> dict[str, object]:
    """Return the options that are set and that are flags of these tables."""
    return {
        name: options[name]
        for table_name in table_names
        for name in get_settings_class(table_name).get_flags()
        if options.get(name) is not None
    }


def resolve_settings(
    recipe_path: PathLike | None, options: Mapping[str, object], table_names: Iterable[str]
) -> Recipe:
    """Apply the defaults, then the TOML recipe, then the options that are not None."""
    recipe = read_recipe(recipe_path)
    if options.get("sbatch") == []:  # like an absent --sbatch
        options = {**options, "sbatch": None}
    tables = {
        name: getattr(recipe, name).apply_overrides(**select_overrides(options, name))
        for name in table_names
    }
    recipe = recipe.model_copy(update=tables)
    slurm_overrides = select_overrides(options, "slurm")
    for name, value in slurm_overrides.items():
        if not recipe.slurm.partition and value is not False:
            raise CommandError(f"{format_flag(name)} needs a Slurm --partition.")
    return recipe


def read_recipe(path: PathLike | None) -> Recipe:
    """`path` is a file, or the name of a built-in recipe."""
    if path is None:
        return Recipe()
    file = _find_recipe_file(path)
    if file.stat().st_size > _MAX_RECIPE_BYTES:
        raise CommandError(
            f"{path} is too large for a recipe: the limit is {_MAX_RECIPE_BYTES:,} bytes."
        )
    try:
        return Recipe.parse(tomllib.loads(read_text(file)), origin=str(path))
    except tomllib.TOMLDecodeError as error:
        raise CommandError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise CommandError(f"{path} is nested too deeply to be a recipe.") from None


def is_builtin_recipe(path: PathLike | None) -> bool:
    return path is not None and _find_recipe_file(path).parent == _BUILTIN_DIRECTORY


def _find_recipe_file(path: PathLike) -> Path:
    if parse_path(path).is_file():  # a directory of this name may be a previous --out
        return parse_path(path)
    builtin_files = {file.stem: file for file in sorted(_BUILTIN_DIRECTORY.glob("*.toml"))}
    if str(path).lower() not in builtin_files:
        raise CommandError(
            f"There is no recipe {path}. Name a TOML file, or: {', '.join(builtin_files)}."
        )
    return builtin_files[str(path).lower()]
