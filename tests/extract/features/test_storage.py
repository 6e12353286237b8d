import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

from extract.common.errors import CommandError, InputError
from extract.features.storage import read_header, read_rows
from tests.features import write_video_features

FEATURES = np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)
HOLD_OPEN_SCRIPT = """
import sys, h5py
with h5py.File(sys.argv[1], "r+"):
    print(flush=True)
    sys.stdin.read()
"""


def test_write_features_writes_documented_layout(tmp_path):
    with h5py.File(write_video_features(tmp_path, "a", FEATURES, 3.1)) as file:
        assert np.array_equal(file["features"], FEATURES)
        assert file["times"][()] == pytest.approx((np.arange(5) * 16 + 16) / 30)
        assert file.attrs["format_version"] == 1
        assert file.attrs["duration"] == 3.1
        assert json.loads(file.attrs["recipe"])["stride"] == 16


def test_read_header_detects_every_bit_flip_that_changes_content(tmp_path):
    path = write_video_features(tmp_path, "a", FEATURES)
    original_bytes = path.read_bytes()
    expected_header = read_header(path)
    detected_count = 0
    for offset in range(0, len(original_bytes), 7):
        corrupt_bytes = bytearray(original_bytes)
        corrupt_bytes[offset] ^= 0x10
        path.write_bytes(corrupt_bytes)
        try:
            header = read_header(path)
        except InputError:
            detected_count += 1
        else:  # the byte was padding
            assert np.array_equal(read_rows(path, 0, header.row_count), FEATURES)
            assert header == expected_header
    assert detected_count > 50


def test_read_header_rejects_truncated_file(tmp_path):
    path = write_video_features(tmp_path, "a", FEATURES)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="damaged"):
        read_header(path)


def test_write_features_rejects_nan(tmp_path):
    with pytest.raises(InputError, match="NaN"):
        write_video_features(tmp_path, "a", FEATURES * np.nan)
    assert not list(tmp_path.rglob("*.h5"))


def test_read_header_raises_command_error_for_newer_format(tmp_path):
    path = write_video_features(tmp_path, "a", FEATURES)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(CommandError, match="newer"):
        read_header(path)


def test_read_header_ignores_unknown_attributes_and_defaults_absent_ones(tmp_path):
    path = write_video_features(tmp_path, "a", FEATURES)
    expected = read_header(path)
    with h5py.File(path, "r+") as file:
        file.attrs["from_a_later_release"] = [1, 2, 3]
        for name in ("gaps", "content_digest", "reader_version", "source_fps"):
            del file.attrs[name]
    assert read_header(path) == expected


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_read_header_accepts_file_open_in_h5py(tmp_path, mode):
    path = write_video_features(tmp_path, "a", FEATURES)
    with h5py.File(path, mode) as file:
        assert read_header(path).row_count == 5
        assert np.array_equal(read_rows(path, 0, 5), file["features"])


def test_read_header_accepts_file_open_for_writing_in_another_process(tmp_path):
    path = write_video_features(tmp_path, "a", FEATURES)
    command = [sys.executable, "-c", HOLD_OPEN_SCRIPT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        assert read_header(path).row_count == 5
