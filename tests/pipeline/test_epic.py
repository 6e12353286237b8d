"""Fine-tuning and the EPIC-KITCHENS workflow, on a small synthetic data set."""

import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from detect.formats import epic
from extract.common.errors import CommandError
from pipeline import detect, evaluate, extract, finetune, run, train
from pipeline.finetuning import loop, session
from pipeline.finetuning.clip_loader import ClipReader
from pipeline.finetuning.model import ClipClassifier
from tests.commands import build_arguments, find_free_port, run_cli
from tests.features import QUICK_RECIPE
from tests.videos import make_flat_image, write_video

FPS_BY_SUBSET = {
    "train": {"P01_01": 59.94, "P01_101": 50, "P09_07": 29.97, "P17_01": 47.95, "P18_09": 90},
    "validation": {"P01_11": 59.94, "P02_12": 59.94},
    "test_timestamps": {"P02_106": 50},
}
ACTIONS = [(0, 7), (0, 299), (96, 7), (96, 299)]
VERB_COLOURS = {0: (30, 230, 30), 96: (230, 30, 30)}
NOUN_COLOURS = {7: 250, 299: (30, 30, 230)}
SUPERVISION_LEVELS = {"sls_pt": 1, "sls_tl": 3, "sls_td": 3}


def make_action_image(verb, noun):
    """The upper half's colour encodes `verb`, and the lower half's `noun`."""
    upper_half = make_flat_image(VERB_COLOURS[verb], 24)
    lower_half = make_flat_image(NOUN_COLOURS[noun], 24)
    return np.vstack([upper_half, lower_half])


def write_epic_video(directory, video_id, fps, rng):
    """Return the video's rows of the annotation CSV."""
    images = [make_flat_image(110)] * int(18 * fps)
    rows = []
    end = 0
    for verb, noun in rng.permutation(ACTIONS):
        start = end + rng.uniform(1.2, 1.8)
        end = start + rng.uniform(1.8, 2.5)
        for index in range(int(start * fps), int(end * fps)):
            images[index] = make_action_image(verb, noun)
        rows.append(f"{video_id},00:00:{start:05.2f},00:00:{end:05.2f},{verb},{noun}")
    path = write_video(directory / video_id[:3] / "videos" / f"{video_id}.mp4", images, fps)
    path.rename(path.with_suffix(".MP4"))
    return rows


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("epic")
    rng = np.random.default_rng(0)
    for subset, fps_by_video in FPS_BY_SUBSET.items():
        rows = [",".join(epic.COLUMNS)]
        for video_id, fps in fps_by_video.items():
            rows += write_epic_video(directory / "EPIC", video_id, fps, rng)
        (directory / f"EPIC_100_{subset}.csv").write_text("\n".join(rows))
    (directory / "quick.toml").write_text(QUICK_RECIPE.replace("members = 2", "members = 1"))
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit").state_dict(), directory / "vit.pt")
    return directory


@pytest.fixture
def inputs(data_directory):
    return {
        "videos": data_directory / "EPIC",
        "annotations": (
            f"{data_directory}/EPIC_100_train.csv,{data_directory}/EPIC_100_validation.csv"
        ),
        "window": 16,
        "precision": "fp32",
    }


def finetune_and_verify(inputs, backbone, output_directory):
    """Return the fine-tuned weights, after deleting the base weights to prove them unnecessary."""
    base_weights = output_directory.with_name("base.pt")
    shutil.copy(backbone["weights"], base_weights)
    options = inputs | backbone | {"weights": base_weights}
    options |= {"learning_rate": 3e-4, "freeze": 0.1, "epochs": 14, "batch_size": 4}
    result = finetune(out=output_directory, **options)
    assert list(result.accuracy) == ["verb", "noun", "action"]
    assert result.accuracy["action"] > 0.6
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop.Finetuner, "_run_step", lambda *_: pytest.fail("weights not reused"))
        assert finetune(out=output_directory, **options) == result
    base_weights.unlink()
    return result.weights


def test_epic_workflow_produces_submission(data_directory, inputs, tiny_backbone, tmp_path):
    labels = inputs["annotations"]
    recipe = data_directory / "quick.toml"
    cache_root = tmp_path / "features"
    transformer = {"backbone": "timm:test_vit", "weights": data_directory / "vit.pt"}
    # The strides differ, so that the ensemble combines different timelines.
    for name, backbone, stride, training_options in [
        ("a", tiny_backbone, 8, {"action_loss": 1}),
        ("b", transformer, 6, {"pair_score": "sum"}),
    ]:
        weights = finetune_and_verify(inputs, backbone, tmp_path / name)
        (cache,) = extract(inputs["videos"], cache_root, weights=weights, stride=stride).caches
        assert cache.recipe.window == 16
        detector_directory = tmp_path / f"detector-{name}"
        result = train(cache.folder, labels, detector_directory, recipe=recipe, **training_options)
        assert result.scored_videos == ("P01_11", "P02_12")

    ensemble = f"{tmp_path}/detector-a,{tmp_path}/detector-b"
    detections_path = tmp_path / "ensemble.json"
    assert run_cli("detect", features=cache_root, checkpoint=ensemble, out=detections_path) == 0
    assert min(score["average"] for score in evaluate(detections_path, labels).values()) > 0.7
    video_path = data_directory / "EPIC/P02/videos/P02_106.MP4"
    run_segments = run(video_path, tmp_path / "run", checkpoint=ensemble).detections.segments
    assert len(run_segments) == len(json.loads(detections_path.read_text())["results"]["P02_106"])
    weighted_detections = detect(cache_root, ensemble, detections_path, annotations=labels)
    assert "P01_11" in weighted_detections.trained_on

    archive_path = tmp_path / "submission.zip"
    flags = {"videos": data_directory / "EPIC_100_test_timestamps.csv", "out": archive_path}
    assert run_cli("submit", detections=detections_path, **flags, **SUPERVISION_LEVELS) == 0
    with zipfile.ZipFile(archive_path) as archive:
        assert archive.namelist() == ["test.json"]
        submission = json.loads(archive.read("test.json"))
    assert list(submission.pop("results")) == ["P02_106"]
    assert submission == {"version": "0.2", "challenge": "action_detection", **SUPERVISION_LEVELS}


def test_finetuning_videos_are_never_held_out(data_directory, inputs, tiny_backbone, tmp_path):
    weights = finetune(out=tmp_path, subset="all", epochs=1, **inputs, **tiny_backbone).weights
    labels = inputs["annotations"]
    recipe = data_directory / "quick.toml"
    result = run(inputs["videos"], tmp_path, annotations=labels, weights=weights, recipe=recipe)
    assert result.scores == {}
    assert result.scored_videos == ()
    with pytest.raises(CommandError, match="trained on these videos"):
        evaluate(tmp_path / "detections.json", labels)
    with pytest.raises(CommandError, match="fine-tune within each fold"):
        train(tmp_path, labels, tmp_path / "folds", cross_validate=2, recipe=recipe)
    copy_path = shutil.copy(data_directory / "EPIC/P01/videos/P01_11.MP4", tmp_path / "other.mp4")
    assert run(copy_path, tmp_path / "heads", weights=weights).detections.trained_on == ("other",)


@pytest.fixture
def four_step_options(inputs, tiny_backbone):
    return inputs | tiny_backbone | {"epochs": 1, "batch_size": 7, "freeze": 0.3}


def load_tensors(directory):
    return safetensors.torch.load_file(directory / "weights.safetensors")


def test_two_ranks_match_one_process(four_step_options, tiny_backbone, tmp_path):
    finetune(out=tmp_path / "single", **four_step_options)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}", "-m", "pipeline"]
    command += build_arguments("finetune", out=tmp_path / "distributed", **four_step_options)
    subprocess.run(command, check=True)

    expected = load_tensors(tmp_path / "single")
    actual = load_tensors(tmp_path / "distributed")
    base_tensors = torch.load(tiny_backbone["weights"])
    initial = {f"network.model.{name}": tensor for name, tensor in base_tensors.items()}
    frozen_name = "network.model.conv1.0.weight"
    assert expected[frozen_name].equal(initial[frozen_name])

    def compute_distance(tensors):
        return torch.cat([(expected[name] - tensors[name]).flatten() for name in initial]).norm()

    assert compute_distance(actual) < 1e-3 * compute_distance(initial)


def test_resumed_finetuning_matches_uninterrupted(four_step_options, tmp_path, monkeypatch):
    finetune(out=tmp_path / "uninterrupted", **four_step_options)
    run_step = loop.Finetuner._run_step
    call_count = 0

    def fail_third_call(*arguments):
        nonlocal call_count
        call_count += 1
        if call_count == 3:
            raise RuntimeError("simulated crash")
        return run_step(*arguments)

    monkeypatch.setattr(loop, "_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(loop.Finetuner, "_run_step", fail_third_call)
    with pytest.raises(RuntimeError, match="simulated crash"):
        finetune(out=tmp_path / "resumed", **four_step_options)
    finetune(out=tmp_path / "resumed", **four_step_options)
    assert call_count == 5  # four steps, of which only the failed one is repeated

    expected = load_tensors(tmp_path / "uninterrupted")
    actual = load_tensors(tmp_path / "resumed")
    assert all(actual[name].equal(expected[name]) for name in expected)


def test_finetune_halves_pass_size_when_out_of_memory(four_step_options, tmp_path, monkeypatch):
    compute_logits = ClipClassifier.compute_logits
    clip_counts = []
    max_clip_count = 0

    def compute_with_memory_limit(model, clips):
        clip_counts.append(len(clips))
        if len(clips) > max_clip_count:
            raise torch.OutOfMemoryError
        return compute_logits(model, clips)

    monkeypatch.setattr(ClipClassifier, "compute_logits", compute_with_memory_limit)
    with pytest.raises(CommandError, match="Raise --freeze"):
        finetune(out=tmp_path, **four_step_options)
    assert clip_counts == [4, 2, 1]
    max_clip_count = 2
    assert finetune(out=tmp_path, **four_step_options).weights.exists()


def test_finetune_aborts_when_clips_are_unreadable(
    four_step_options, tmp_path, monkeypatch, capsys
):
    video_directory = shutil.copytree(four_step_options["videos"], tmp_path / "videos")

    def delete_videos_and_open_reader(*arguments):
        shutil.rmtree(video_directory)  # after probing, which would reject the videos
        return ClipReader(*arguments)

    monkeypatch.setattr(session, "ClipReader", delete_videos_and_open_reader)
    options = four_step_options | {"videos": video_directory}
    assert run_cli("finetune", out=tmp_path / "output", **options) == 1
    assert "Too many clips" in capsys.readouterr().err
    assert not list(tmp_path.glob("output/*.safetensors"))
