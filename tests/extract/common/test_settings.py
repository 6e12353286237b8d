from typing import Annotated

from extract.common.markers import Flag, LegacyValue
from extract.common.settings import Settings
from extract.features.recipe import FeatureRecipe
from tests.features import RECIPE


class PoolingSettings(Settings):
    size: Annotated[int, Flag("The size.")] = 1
    pooling: Annotated[str, LegacyValue("mean")] = "foreground"


class StoredRecord(Settings):
    settings: PoolingSettings


def test_missing_field_takes_legacy_value_only_in_stored_files():
    values = {"settings": {"size": 2}}
    assert StoredRecord.parse_stored(values, "file").settings.pooling == "mean"
    assert StoredRecord.parse(values).settings.pooling == "foreground"


def test_hash_omits_field_that_has_legacy_value():
    legacy_record = StoredRecord(settings=PoolingSettings(pooling="mean"))
    new_record = StoredRecord(settings=PoolingSettings())
    assert legacy_record.dump_for_hash() == {"settings": {"size": 1}}
    assert new_record.dump_for_hash() == {"settings": {"size": 1, "pooling": "foreground"}}


def test_get_flags_returns_only_marked_fields():
    assert PoolingSettings.get_flags() == {"size": Flag("The size.")}


def test_feature_recipe_hashes_new_field_unless_it_has_legacy_value():
    class ExtendedRecipe(FeatureRecipe):
        pooling: Annotated[str, LegacyValue("mean")] = "foreground"

    values = RECIPE.model_dump()
    assert ExtendedRecipe.parse_stored(values, "file").digest == RECIPE.digest
    assert ExtendedRecipe.parse(values).digest != RECIPE.digest
