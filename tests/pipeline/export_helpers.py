"""Sample detections, and helpers that export and edit them."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from detect.formats.labels import read_annotations
from detect.labels.records import Detections
from pipeline.commands.export import export

OUTPUT_NAMES = {
    "csv": "export.csv",
    "vtt": "export",
    "elan": "export",
    "label-studio": "export.json",
}
SEGMENT_PATTERNS = {"elan": r"(?s)<ANNOTATION>.*?</ANNOTATION>", "vtt": r".* --> .*\n.*"}
LABELS_CSV = "video,start,end,label,subset\na.mp4,2,3,groom,val\nb.mp4,4,5,rear,train\n"
SEGMENTS = pd.DataFrame(
    {
        "start": [5.5, 1.0134, 8],
        "end": [7.777, 4.5, 9],
        "label": ["rear", "groom", "rear"],
        "score": [0.912345, 0.654321, 0.1],
    }
)
DETECTIONS = Detections.from_tables(dict.fromkeys("abc", SEGMENTS), threshold=0.5)


def write_input_files():
    """Write placeholder videos and human labels to the working directory."""
    Path("videos").mkdir()
    for name in "abc":
        Path("videos", f"{name}.mp4").write_text(name)
    Path("labels.csv").write_text(LABELS_CSV)


def write_export(format_name, detections=DETECTIONS, output_name=None, **options):
    path = Path(output_name or OUTPUT_NAMES[format_name])
    export(detections, path, format=format_name, videos="videos", **options)
    return path


def get_labels(annotations, video_id):
    segments = annotations.segments
    video_ids = segments["video"].str.removesuffix(".mp4")
    return sorted(segments["label"][video_ids == video_id])


def delete_segments(format_name, path, video_id, *, count):
    """Delete the first `count` segments of `video_id`, as the labelling tool would."""
    if format_name == "csv":
        path.write_text(re.sub(rf"(?m)^{video_id},.*\n", "", path.read_text(), count=count))
    elif format_name == "label-studio":
        tasks = json.loads(path.read_text())
        task = next(task for task in tasks if task["data"]["video"].endswith(f"/{video_id}.mp4"))
        (version,) = task.get("annotations") or task["predictions"]
        task["annotations"] = [{"result": version["result"][count:]}]
        path.write_text(json.dumps(tasks))
    else:
        (file,) = path.glob(f"{video_id}.*")
        pattern = SEGMENT_PATTERNS[format_name]
        file.write_text(re.sub(pattern, "", file.read_text(), count=count))


def build_run_detections():
    Path("ids.csv").write_text(LABELS_CSV.replace(".mp4", ""))
    return replace(
        DETECTIONS,
        trained_on=("b",),
        failures={"d": "truncated"},
        training_name_hashes=("0123456789abcdef",),
        human_labels=read_annotations([Path("ids.csv")]),
    )
