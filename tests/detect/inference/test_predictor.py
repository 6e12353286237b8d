from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pipeline
from detect.checkpoint import load_checkpoint
from detect.inference.predictor import Predictor
from detect.inference.resampling import resize_source
from extract.features.sources import InMemorySource

STORED_DIRECTORY = Path(__file__).parents[2] / "stored" / "1"


@pytest.fixture(scope="module")
def cached_source():
    return pipeline.read_features(STORED_DIRECTORY)


@pytest.fixture(scope="module")
def memory_source(cached_source):
    videos = {video_id: cached_source.read(video_id) for video_id in cached_source.ids}
    return InMemorySource(videos, cached_source.recipes)


@pytest.fixture(scope="module")
def predictor():
    return Predictor(
        [load_checkpoint(STORED_DIRECTORY / "convnet.safetensors")], torch.device("cpu")
    )


def test_predictor_gives_equal_detections_for_arrays_and_caches(
    predictor, cached_source, memory_source
):
    expected = predictor.detect_actions(cached_source)
    actual = predictor.detect_actions(memory_source)
    assert not expected.segments.empty
    pd.testing.assert_frame_equal(actual.segments, expected.segments, check_exact=True)
    assert actual.durations == expected.durations


def test_predictor_is_thread_safe(predictor, memory_source):
    video = memory_source.videos[memory_source.ids[0]]
    sources = []
    for index in range(8):  # distinct inputs, or shared state would hold equal values
        shifted_video = replace(video, features=np.roll(video.features, index, axis=0))
        sources.append(InMemorySource({f"video{index}": shifted_video}, memory_source.recipes))
    sequential_results = [predictor.detect_actions(source) for source in sources]
    with ThreadPoolExecutor(4) as executor:
        threaded_results = list(executor.map(predictor.detect_actions, sources))
    for actual, expected in zip(threaded_results, sequential_results, strict=True):
        pd.testing.assert_frame_equal(actual.segments, expected.segments, check_exact=True)


def test_predict_chunk_offsets_positions_by_start_row(predictor, memory_source):
    features = memory_source.read_rows(memory_source.ids[0], 0, 8)
    at_start = predictor.predict_chunk(features, 0)
    shifted = predictor.predict_chunk(features, 2**25 + 1)
    assert torch.equal(shifted.positions - 2**25 - 1, at_start.positions)
    assert torch.equal(shifted.probabilities, at_start.probabilities)


def test_unknown_video_id_is_listed_in_failures(predictor, memory_source):
    detections = predictor.detect_actions(memory_source, video_ids=["absent"])
    assert list(detections.failures) == ["absent"]


def test_resized_source_reads_rows_before_metadata(cached_source, memory_source):
    video_id = cached_source.ids[0]
    actual = resize_source(cached_source, 16).read_rows(video_id, 2, 99)
    expected = resize_source(memory_source, 16).read_rows(video_id, 0, 16)[2:]
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
