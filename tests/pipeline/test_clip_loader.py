import numpy as np
import pytest

from extract.common.errors import AbortedError
from extract.features.preprocessing import Preprocessing
from extract.features.timeline import Timeline
from extract.video.clips import read_clip
from extract.video.decoding import DecodeRequest
from pipeline.finetuning.clip_loader import ClipReader
from pipeline.finetuning.samples import Sample
from tests.videos import make_moving_images, write_video

PREPROCESSING = Preprocessing(resize=(16, 16), crop=(16, 16), mean=(0,) * 3, std=(1,) * 3, frames=2)


@pytest.fixture
def requests(tmp_path):
    write_video(tmp_path / "valid.mp4", make_moving_images(40))
    (tmp_path / "empty.mp4").touch()
    return {
        name: DecodeRequest(tmp_path / f"{name}.mp4", Timeline(window=4), (PREPROCESSING,))
        for name in ("valid", "empty")
    }


def test_nested_iterators_get_their_clips_in_order(requests):
    def assert_clips(clips, first_frame):
        ((sample, actual),) = clips
        *_, expected = read_clip(requests["valid"], first_frame, None)
        assert sample.first_frame == first_frame
        assert np.array_equal(actual, expected)

    batches = [[Sample("valid", index, ()), Sample("empty", 0, ())] for index in range(8)]
    with ClipReader(requests, 2) as reader:
        for index, clips in zip(range(8), reader.iterate_batches(batches), strict=True):
            assert_clips(clips, index)
            (validation_clips,) = reader.iterate_batches([[Sample("valid", 30, ())]])
            assert_clips(validation_clips, 30)
    assert reader.failures.keys() == {"empty"}


def test_reader_aborts_after_twenty_recent_failures(requests):
    sample = Sample("empty", 0, ())
    with ClipReader(requests, 1) as reader:
        assert list(reader.iterate_batches([[sample] * 20])) == [[]]
        with pytest.raises(AbortedError, match="Too many clips cannot be read: 21 of the last 21"):
            list(reader.iterate_batches([[sample]]))
