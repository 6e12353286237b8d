import numpy as np
import pytest

from extract.common.errors import CommandError, InputError
from extract.features.cache import open_features
from tests.features import RECIPE, write_video_features

FEATURES = np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)
STRIDE_8_RECIPE = RECIPE.model_copy(update={"stride": 8})
SECOND_BACKBONE_RECIPE = RECIPE.model_copy(update={"backbone": "second"})


def test_open_features_accepts_cache_directory_and_its_ancestors(tmp_path):
    write_video_features(tmp_path / "features", "day1/a.b", FEATURES)
    for path in (tmp_path, tmp_path / "features", tmp_path / "features" / RECIPE.directory_name):
        assert open_features([path]).ids == ("day1/a.b",)


def test_open_features_names_difference_from_requested_recipe(tmp_path):
    write_video_features(tmp_path / "features", "a", FEATURES)
    with pytest.raises(CommandError, match="stride is 16, not 8"):
        open_features([tmp_path], [STRIDE_8_RECIPE])


def test_open_features_needs_recipe_to_select_among_several_caches(tmp_path):
    write_video_features(tmp_path / "features", "a", FEATURES)
    write_video_features(tmp_path / "features", "a", FEATURES, recipe=STRIDE_8_RECIPE)
    with pytest.raises(CommandError, match="several caches"):
        open_features([tmp_path])
    for recipe in (RECIPE, STRIDE_8_RECIPE):
        assert open_features([tmp_path], [recipe]).recipes == (recipe,)


def test_read_rejects_file_of_another_recipe(tmp_path):
    directory = write_video_features(tmp_path, "a", FEATURES).parent
    path = write_video_features(tmp_path, "b", FEATURES, recipe=STRIDE_8_RECIPE)
    path.rename(directory / "b.h5")
    with pytest.raises(InputError, match="stride is 8"):
        open_features([directory]).read("b")


@pytest.fixture
def cache_directories(tmp_path):
    """Two caches of the video "a", with 4 and 5 rows."""
    return [
        write_video_features(tmp_path, "a", FEATURES[:4] + 1, recipe=SECOND_BACKBONE_RECIPE).parent,
        write_video_features(tmp_path, "a", FEATURES).parent,
    ]


def test_read_concatenates_caches_in_argument_order(tmp_path, cache_directories):
    expected = np.hstack([FEATURES + 1, FEATURES])[:4]
    by_path = open_features(cache_directories)
    by_recipe = open_features([tmp_path], [SECOND_BACKBONE_RECIPE, RECIPE])
    for features in (by_path, by_recipe):
        assert features.ids == ("a",)
        assert np.array_equal(features.read("a").features, expected)
        assert np.array_equal(features.read_rows("a", 2, 9), expected[2:])


def test_open_features_skips_video_missing_from_one_cache(tmp_path, cache_directories, caplog):
    write_video_features(tmp_path, "only-one", FEATURES)
    assert open_features(cache_directories).ids == ("a",)
    assert "only-one" in caplog.text


def test_read_rejects_caches_with_different_row_counts(tmp_path, cache_directories):
    write_video_features(tmp_path, "a", FEATURES[:1])
    with pytest.raises(InputError, match=r"not aligned .* row counts \[4, 1\]"):
        open_features(cache_directories).read("a")


def test_open_features_rejects_caches_with_different_strides(tmp_path, cache_directories):
    directory = write_video_features(tmp_path, "a", FEATURES, recipe=STRIDE_8_RECIPE).parent
    with pytest.raises(CommandError, match=r"concatenated only if.*stride 16.*stride 8"):
        open_features([*cache_directories, directory])
