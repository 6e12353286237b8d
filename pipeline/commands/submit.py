"""The `submit` command."""

from pathlib import Path
from typing import Annotated

from extract.common.markers import Flag
from pipeline.options.arguments import (
    PathLike,
    parse_path,
)
from pipeline.options.flags import (
    DetectionsFlag,
)


def submit(
    detections: DetectionsFlag,
    out: Annotated[PathLike, Flag("The .zip file.")],
    *,
    sls_pt: Annotated[int, Flag("The pre-training level, 0 to 5. 2 is public images and video.")],
    sls_tl: Annotated[int, Flag("The training labels level, 0 to 5. 3 is starts and ends.")],
    sls_td: Annotated[int, Flag("The training data level, 0 to 5. 3 is train; 4 adds validation.")],
    videos: Annotated[
        PathLike | None, Flag("A CSV with a video_id column. If unset, the test set.")
    ] = None,
    video_info: Annotated[PathLike | None, Flag("The file EPIC_100_video_info.csv.")] = None,
) -> Path:
    """Check detections, and write an entry for the EPIC-KITCHENS-100 challenge."""
    from pipeline.stages.submission import write_submission

    output_path = parse_path(out)
    write_submission(
        detections,
        output_path,
        levels={"sls_pt": sls_pt, "sls_tl": sls_tl, "sls_td": sls_td},
        video_list_path=None if videos is None else parse_path(videos),
        video_info_path=None if video_info is None else parse_path(video_info),
    )
    return output_path
