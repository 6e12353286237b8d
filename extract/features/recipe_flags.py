"""Naming the flags that select one of two recipes of the same backbone, weights and timeline."""

from extract.features.recipe import FeatureRecipe
from extract.settings import ExtractSettings

# The keys of `FeatureRecipe.preprocessing` that each setting determines.
_KEYS_BY_SETTING = {"crop": {"resize", "crop", "fit", "size_multiple"}, "pooling": {"pooling"}}


def format_selecting_flags(recipe: FeatureRecipe, other_recipe: FeatureRecipe) -> str | None:
    """Return None unless the recipes differ, and only in settings of `_KEYS_BY_SETTING`."""
    different_keys = set(recipe.list_different_keys(other_recipe))
    selectable_keys = set().union(*_KEYS_BY_SETTING.values())
    if recipe.is_imported or not different_keys or different_keys - selectable_keys:
        return None
    settings = ExtractSettings.from_recipe(recipe)
    names = [name for name, keys in _KEYS_BY_SETTING.items() if keys & different_keys]
    return " ".join(f"--{name} {getattr(settings, name)}" for name in names)
