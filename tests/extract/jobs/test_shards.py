import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extract.common.errors import CommandError
from extract.jobs.shards import balance_shards, parse_shard


@given(
    durations_seconds=st.dictionaries(st.text(max_size=3), st.integers(0, 5)),
    shard_count=st.integers(1, 9),
)
def test_shards_partition_videos_independently_of_input_order(durations_seconds, shard_count):
    shards = balance_shards(durations_seconds, shard_count)
    video_ids = [video_id for shard in shards for video_id in shard]
    assert sorted(video_ids) == sorted(durations_seconds)
    reversed_durations = dict(reversed(durations_seconds.items()))
    assert balance_shards(reversed_durations, shard_count) == shards


@pytest.mark.parametrize("shard_count", [8, 32])
def test_epic_shards_are_balanced_within_one_percent(real_data, shard_count):
    table = pd.read_csv(real_data / "epic100" / "EPIC_100_video_info.csv", index_col="video_id")
    durations_seconds = table["duration"]
    shards = balance_shards(durations_seconds.to_dict(), shard_count)
    max_shard_seconds = max(durations_seconds[video_ids].sum() for video_ids in shards)
    assert max_shard_seconds < 1.01 * durations_seconds.sum() / shard_count


@pytest.mark.parametrize("text", ["8/8", "1", "-1/4", "0/0", "a/b", "/4", ""])
def test_parse_shard_rejects_invalid_text(text):
    with pytest.raises(CommandError, match="from 0 to N - 1"):
        parse_shard(text)
