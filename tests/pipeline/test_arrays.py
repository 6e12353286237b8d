import json

import h5py
import numpy as np
import pytest

from extract.common.errors import CommandError
from pipeline import detect, export_features, import_features, run, train
from pipeline.cli.app import run_command
from tests.features import QUICK_RECIPE, write_labels, write_toy_set
from tests.videos import make_moving_images, write_video

RGB, FLOW = np.random.default_rng(0).normal(size=(2, 20, 6)).astype(np.float32)
RGB_AND_FLOW = np.hstack([RGB, FLOW])
TIMING = {"window": 16, "stride": 4}


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


def write_arrays(directory, **arrays):
    directory.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        np.save(directory / f"{name}.npy", array)
    return directory


def write_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, array in datasets.items():
            file.create_dataset(name, data=array, compression="gzip")


def write_video_info(path, **videos):
    path.write_text(json.dumps({"database": videos}))
    return path


def write_video_features_output(directory, **streams):
    """Write the files of the video_features tool for the video "v_a.b" at 25 fps."""
    parts = {**streams, "fps": 25.0, "timestamps_ms": np.arange(20)}
    for name, array in parts.items():
        np.save(directory / f"v_a.b_{name}.npy", array)


def write_cmcs_output(directory):
    for name, array in (("rgb", RGB), ("flow", FLOW)):
        ten_crops = np.stack([array + 1, array - 1] * 5)
        np.savez(directory / f"v_a.b-{name}.npz", feature=ten_crops, frame_cnt=9)


LAYOUT_WRITERS = {
    "npy": lambda directory: np.save(directory / "v_a.b.npy", RGB_AND_FLOW.astype(float)),
    "npy with video suffix": lambda directory: np.save(directory / "v_a.b.mp4.npy", RGB_AND_FLOW),
    "epic npz": lambda directory: np.savez(
        directory / "v_a.b.npz", feats=RGB_AND_FLOW, other=np.zeros(3)
    ),
    "tsp": lambda directory: write_hdf5(directory / "features.h5", **{"v_a.b": RGB_AND_FLOW}),
    "hdf5 per video": lambda directory: write_hdf5(
        directory / "v_a.b.h5", features=RGB_AND_FLOW, times=np.zeros(3)
    ),
    "cmcs": write_cmcs_output,
    "video_features": lambda directory: write_video_features_output(directory, rgb=RGB, flow=FLOW),
    "video_features, one stream": lambda directory: write_video_features_output(
        directory, r21d=RGB_AND_FLOW
    ),
}


@pytest.mark.parametrize("layout", LAYOUT_WRITERS)
def test_import_reads_published_layout(tmp_path, output_directory, layout):
    LAYOUT_WRITERS[layout](tmp_path)
    features = import_features(tmp_path, output_directory, fps=25, **TIMING).features
    assert features.ids == ("v_a.b",)
    video = features.read("v_a.b")
    assert video.features == pytest.approx(RGB_AND_FLOW, abs=1e-6)
    assert video.times[:2] == pytest.approx([8 / 25, 12 / 25])
    assert video.duration_seconds == pytest.approx((19 * 4 + 16) / 25)


@pytest.fixture(
    params=[
        json.dumps({"database": {"a": {"fps": 30, "duration": 3.1}, "b": {"fps": 24.0}}}),
        "Video_ID;duration;fps\na.mp4;3,1;30\nb;0:03.9;24,0\nabsent;1;1",
    ],
    ids=["json", "csv"],
)
def video_info_path(request, tmp_path):
    """Lists "a" at 30 fps and "b" at 24 fps."""
    path = tmp_path / "info"
    path.write_text(request.param)
    return path


def test_import_takes_fps_per_video_from_video_info(tmp_path, output_directory, video_info_path):
    write_arrays(tmp_path, v_a=RGB, v_b=RGB, v_unlisted=RGB)
    result = import_features(tmp_path, output_directory, video_info=video_info_path, **TIMING)
    first_times = [result.features.read(video_id).times[0] for video_id in result.features.ids]
    assert first_times == [8 / 30, 8 / 24]
    assert result.durations["v_a"] == 3.1
    assert result.failures == {
        "v_unlisted": "the frame rate is unknown; pass --fps or list it in --video-info"
    }


def test_import_rejects_stride_that_contradicts_duration(
    tmp_path, output_directory, video_info_path
):
    write_arrays(tmp_path, v_a=RGB, v_b=RGB)
    result = import_features(
        tmp_path, output_directory, video_info=video_info_path, window=16, stride=16
    )
    assert "check --window, --stride and --fps" in result.failures["v_a"]


def test_import_uses_stored_fps(tmp_path, output_directory):
    write_video_features_output(tmp_path, rgb=RGB)
    features = import_features(tmp_path, output_directory, **TIMING).features
    assert features.read("v_a.b").timeline.fps == 25


def test_import_rejects_fps_that_contradicts_stored_fps(tmp_path, output_directory):
    write_video_features_output(tmp_path, rgb=RGB)
    result = import_features(tmp_path, output_directory, fps=30, **TIMING)
    assert "25 fps, not 30" in result.failures["v_a.b"]


@pytest.mark.parametrize(
    ("stored_fps", "expected"),
    [([25, 30], "one number"), ("30000/1001", "one number"), (0, "--fps"), (-1, "has -1 fps")],
)
def test_import_isolates_invalid_stored_fps(tmp_path, output_directory, stored_fps, expected):
    write_arrays(tmp_path, valid_rgb=RGB, valid_fps=25, invalid_rgb=RGB, invalid_fps=stored_fps)
    result = import_features(tmp_path, output_directory, **TIMING)
    assert result.features.ids == ("valid",)
    assert expected in result.failures["invalid"]


def test_import_accepts_fps_conflict_only_if_duration_matches(tmp_path, output_directory, caplog):
    rows = np.ones((750, 6))  # 100.4 s at 30 fps
    directory = write_arrays(tmp_path / "arrays", untimed=rows[1:], wrong=rows, resampled=rows)
    info_path = write_video_info(
        tmp_path / "info.json",
        untimed={"fps": 25},
        wrong={"fps": 28, "duration": 107.6},
        resampled={"fps": 60, "duration": 100.4},
    )
    result = import_features(directory, output_directory, fps=30, video_info=info_path, **TIMING)
    assert "has 25 fps, not 30" in result.failures["untimed"]
    assert "has 28 fps, not 30" in result.failures["wrong"]
    assert "another fps for resampled" in caplog.text


def test_import_isolates_invalid_arrays(tmp_path, output_directory):
    invalid_arrays = {
        "nan": RGB * np.nan,
        "wide": RGB_AND_FLOW,
        "empty": RGB[:0],
        "pickled": np.array([{}]),
        "text": np.array(["a"]),
    }
    write_arrays(tmp_path, valid1=RGB, valid2=FLOW, **invalid_arrays)
    np.savez(tmp_path / "ambiguous.npz", first=RGB, second=RGB)
    (tmp_path / "truncated.npy").write_bytes((tmp_path / "valid1.npy").read_bytes()[:-9])
    result = import_features(tmp_path, output_directory, fps=30, **TIMING)
    assert result.features.ids == ("valid1", "valid2")
    assert result.failures.keys() == {*invalid_arrays, "truncated", "ambiguous"}
    assert len(list(result.caches[0].folder.iterdir())) == 2


def test_import_isolates_truncated_npy_with_huge_shape(tmp_path, output_directory):
    write_arrays(tmp_path, valid=RGB)
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 2048)}
        np.lib.format.write_array_header_1_0(file, header)
    result = import_features(tmp_path, output_directory, fps=30, **TIMING)
    assert "damaged" in result.failures["huge"]


def test_import_keeps_stream_suffix_in_video_name(tmp_path, output_directory):
    write_arrays(tmp_path, traffic_flow=RGB, other=RGB)
    features = import_features(tmp_path, output_directory, fps=30, **TIMING).features
    assert features.ids == ("other", "traffic_flow")


def test_import_accepts_name_with_leading_underscore(tmp_path, output_directory):
    write_arrays(tmp_path, _8Vy3dlHg2w=RGB)  # a YouTube id
    features = import_features(tmp_path, output_directory, fps=30, **TIMING).features
    assert features.ids == ("_8Vy3dlHg2w",)


def test_import_does_not_average_three_rows_with_batch_axis(tmp_path, output_directory):
    write_arrays(tmp_path, long=RGB, short=RGB[:3, None])
    features = import_features(tmp_path, output_directory, fps=30, **TIMING).features
    assert np.array_equal(features.read("short").features, RGB[:3])


def test_import_rejects_directory_without_arrays(tmp_path, output_directory):
    with pytest.raises(CommandError, match=r"no \.npy"):
        import_features(tmp_path, output_directory, fps=30, **TIMING)


def test_import_requires_fps(tmp_path, output_directory):
    write_arrays(tmp_path, a=RGB)
    with pytest.raises(CommandError, match="--fps"):
        import_features(tmp_path, output_directory, **TIMING)


def test_import_rejects_transposed_arrays(tmp_path, output_directory):
    write_arrays(tmp_path, a=RGB.T, b=RGB[:9].T)
    with pytest.raises(CommandError, match="Transpose"):
        import_features(tmp_path, output_directory, fps=30, **TIMING)


def test_import_requires_key_for_ambiguous_npz(tmp_path, output_directory):
    path = tmp_path / "a.npz"
    np.savez(path, first=RGB, second=FLOW)
    with pytest.raises(CommandError, match="--key"):
        import_features(path, output_directory, fps=30, **TIMING)
    features = import_features(path, output_directory, fps=30, key="second", **TIMING).features
    assert np.array_equal(features.read("a").features, FLOW)


def test_import_rejects_two_arrays_for_one_video(tmp_path, output_directory):
    write_arrays(tmp_path, a=RGB)
    np.savez(tmp_path / "a.npz", RGB)
    with pytest.raises(CommandError, match="more than one array"):
        import_features(tmp_path, output_directory, fps=30, **TIMING)


def test_import_needs_layout_or_duration_if_rows_could_be_dimension(tmp_path, output_directory):
    array = np.random.default_rng(0).random((2048, 30), np.float32)
    directory = write_arrays(tmp_path / "arrays", a=array, b=array + 1)
    timing = {"window": 1, "stride": 1, "fps": 15}
    with pytest.raises(CommandError, match="2048 could be the rows or the dimension"):
        import_features(directory, output_directory, **timing)
    result = import_features(directory, output_directory, layout="dimension,rows", **timing)
    assert np.array_equal(result.features.read("a").features, array.T)
    info_path = write_video_info(tmp_path / "info.json", a={"duration": 2048 / 15})
    result = import_features(directory, output_directory, video_info=info_path, **timing)
    assert np.array_equal(result.features.read("a").features, array)


def test_import_infers_crop_axis_from_other_files_or_rejects(tmp_path, output_directory):
    crops = np.random.default_rng(0).random((20, 10, 6), np.float32)
    directory = write_arrays(tmp_path / "arrays", short=crops[:5])
    with pytest.raises(CommandError, match="--layout rows,crops,dimension"):
        import_features(directory, output_directory, fps=30, **TIMING)
    write_arrays(directory, long=crops)
    features = import_features(directory, output_directory, fps=30, **TIMING).features
    assert features.read("short").features == pytest.approx(crops[:5].mean(axis=1))


def test_import_needs_rescaled_flag_for_equal_row_counts(tmp_path, output_directory):
    directory = write_arrays(tmp_path / "arrays", a=RGB, b=FLOW)
    info_path = write_video_info(tmp_path / "info.json", a={"duration": 20}, b={"duration": 80})
    options = {"video_info": info_path, **TIMING}
    with pytest.raises(CommandError, match="were rescaled"):
        import_features(directory, output_directory, fps=30, **options)
    result = import_features(directory, output_directory, rescaled=True, **options)
    assert result.features.read("b").times[[0, -1]] == pytest.approx([2, 78])


def test_train_rejects_rescaled_arrays_imported_at_fixed_rate(tmp_path, output_directory):
    directory = write_arrays(tmp_path / "arrays", a=RGB, b=FLOW)
    annotations = [{"segment": [1, 2], "label": "x"}]
    labels_path = write_video_info(
        tmp_path / "labels.json",
        a={"duration": 20, "annotations": annotations},
        b={"duration": 80, "annotations": annotations},
    )
    import_features(directory, output_directory, fps=30, **TIMING)
    with pytest.raises(CommandError, match="--rescaled"):
        train(output_directory, labels_path, tmp_path / "model")


def test_second_import_rejects_different_features_of_cached_video(tmp_path, output_directory):
    def import_set(name, **arrays):
        directory = write_arrays(tmp_path / name, **arrays)
        return import_features(directory, output_directory, fps=30, **TIMING)

    (cache,) = import_set("first", a=RGB).caches
    with pytest.raises(CommandError, match="other features of a"):
        import_set("conflicting", a=FLOW, b=FLOW)
    assert list(cache.folder.iterdir()) == [cache.path("a")]
    assert not import_set("superset", a=RGB, c=FLOW).failures


def test_exported_arrays_can_be_imported_and_trained_on(tmp_path, output_directory):
    cache_root = tmp_path / "cache"
    array_directory = tmp_path / "arrays"
    import_directory = tmp_path / "imported"
    index_path = array_directory / "features.json"
    labels_path = write_labels(tmp_path / "labels.csv", write_toy_set(cache_root))
    recipe_path = tmp_path / "quick.toml"
    recipe_path.write_text(QUICK_RECIPE)

    export_flags = [f"--features={cache_root}", f"--out={array_directory}"]
    assert run_command(["export-features", *export_flags]) == 0
    index = json.loads(index_path.read_text())
    assert index.items() >= {"num_frames": 32, "feat_stride": 16, "default_fps": 30}.items()
    assert np.load(array_directory / "v0.npy").shape == (74, 16)

    import_flags = [f"--features={array_directory}", f"--out={import_directory}"]
    timing_flags = ["--window=32", "--stride=16", f"--video-info={index_path}"]
    assert run_command(["import-features", *import_flags, *timing_flags]) == 0
    result = train(import_directory, labels_path, output_directory, recipe=recipe_path)
    assert result.scores["action"]["average"] > 0.9
    assert len(detect(import_directory, output_directory).videos) == 8

    video_path = write_video(tmp_path / "v.mp4", make_moving_images(2))
    with pytest.raises(CommandError, match="imported features"):
        run(video_path, tmp_path, checkpoint=output_directory)


def test_export_overwrites_only_arrays_of_same_cache(tmp_path, output_directory):
    write_toy_set(tmp_path / "cache", seconds=(10,))
    export_features(tmp_path / "cache", output_directory)
    import_features(output_directory, tmp_path / "imported", fps=30, **TIMING)
    with pytest.raises(CommandError, match="other arrays"):
        export_features(tmp_path / "imported", output_directory)
    assert not export_features(tmp_path / "cache", output_directory)


def test_export_keeps_foreign_index(tmp_path):
    write_toy_set(tmp_path / "cache", seconds=(10,))
    index_path = tmp_path / "features.json"
    index_path.write_text('{"foreign": 1}')
    with pytest.raises(CommandError, match="not written by actionspan"):
        export_features(tmp_path / "cache", tmp_path)
    assert index_path.read_text() == '{"foreign": 1}'
