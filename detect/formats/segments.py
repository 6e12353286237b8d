"""Operations on DataFrames of segments that several formats share."""

from collections.abc import Mapping

import pandas as pd

SEGMENT_COLUMNS = ("video", "start", "end", "label")
DETECTION_COLUMNS = (*SEGMENT_COLUMNS, "score")


def is_sorted_by_start(segments: pd.DataFrame) -> bool:
    """Whether start times never decrease within a video."""
    start_differences = segments.groupby("video")["start"].diff()
    return not (start_differences < 0).any()


def remap_videos(segments: pd.DataFrame, new_names: Mapping[str, str]) -> pd.DataFrame:
    """Rename the videos in `new_names`, and drop the segments of all other videos."""
    selected_segments = segments[segments["video"].isin(new_names)]
    return selected_segments.assign(video=selected_segments["video"].map(new_names))
