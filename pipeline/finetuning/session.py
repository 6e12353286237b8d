"""One fine-tuning run, from labelled videos to a weights file."""

import logging
import math
from collections import ChainMap
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from torch import nn

from detect.labels.records import Annotations
from detect.labels.splits import Split
from extract.backbones import load_backbone
from extract.backbones.backbone import Backbone
from extract.backbones.finetuned import save_finetuned
from extract.common.console import format_count, format_name_list
from extract.common.cpu import count_clip_decoders, count_codec_threads
from extract.common.files import back_up_files, require_writable
from extract.common.watchdog import watch_progress
from extract.encoder import Encoder
from extract.features.finetune_metadata import FILE_NAME, FinetuneMetadata, read_finetune_metadata
from extract.features.recipe import hash_json
from extract.features.training_videos import TrainingVideo
from extract.jobs.extractor import Extractor
from extract.settings import ExtractSettings
from extract.video.decoding import DecodeRequest
from extract.video.discovery import Video
from pipeline.finetuning.clip_loader import ClipReader
from pipeline.finetuning.dataset import FinetuneDataset, load_dataset
from pipeline.finetuning.distributed import DistributedContext, RankInputs, open_distributed_context
from pipeline.finetuning.loop import Finetuner
from pipeline.finetuning.model import ClipClassifier
from pipeline.finetuning.samples import Sampler
from pipeline.finetuning.settings import FinetuneSettings

logger = logging.getLogger(__name__)

_DEFAULT_EPOCHS = 10
_MIN_STEPS = 200


@dataclass(frozen=True)
class FinetuneResult:
    weights: Path  # the file to pass as `weights`
    accuracy: dict[str, float]  # top-1 on the held-out segments; empty if there are none
    failures: dict[str, str]  # error messages, by video id


@dataclass(frozen=True)
class LabelledVideos:
    videos: list[Video]
    split: Split


def finetune_backbone(
    load_split: Callable[[], LabelledVideos],
    extraction: ExtractSettings,
    settings: FinetuneSettings,
    output_directory: Path,
    device: str,
) -> FinetuneResult:
    """`load_split` is called after the ranks connect, so that its errors reach all of them."""
    extraction = extraction.require_mean_pooling("Fine-tuning")
    weights_path = output_directory / FILE_NAME
    with open_distributed_context(device) as context:
        with context.broadcast_errors():
            labelled_videos = load_split()
            with Extractor([extraction], "cpu") as extractor:
                require_writable(output_directory)
                dataset = load_dataset(labelled_videos.videos, labelled_videos.split, extractor)
                (encoder,) = extractor.encoders
            rank_inputs = _describe_inputs(dataset, encoder, settings, weights_path)
        context.require_equal_inputs(rank_inputs)
        with watch_progress("fine-tuning"):
            backbone = _fix_input_size(encoder.backbone)
            session = _Session(backbone, dataset, extraction, settings, context)
            return session.finetune_weights(weights_path)


def _fix_input_size(backbone: Backbone) -> Backbone:
    """A batch needs one size, so whole frames are squashed. The weights file stores that crop."""
    preprocessing = backbone.preprocessing.model_copy(update={"size_multiple": None})
    return replace(backbone, preprocessing=preprocessing)


def _describe_inputs(
    dataset: FinetuneDataset, encoder: Encoder, settings: FinetuneSettings, weights_path: Path
) -> RankInputs:
    """Return everything that determines which collectives a rank calls, and their arguments."""
    previous_metadata = read_finetune_metadata(str(weights_path))
    extraction_settings = encoder.settings.model_dump(exclude={"backbone", "weights"})
    return {
        "videos": dataset.fingerprints,
        "training labels": _hash_labels_by_video(dataset.split.training),
        "held-out labels": _hash_labels_by_video(dataset.split.held_out),
        "classes": dataset.split.training.labels.spaces,
        "settings": extraction_settings | settings.model_dump(exclude={"clips_per_pass"}),
        "backbones": {"--weights": encoder.recipe.digest},
        "files in --out": {FILE_NAME: previous_metadata and previous_metadata.training_digest},
    }


def _hash_labels_by_video(annotations: Annotations) -> dict[str, str]:
    digests = dict.fromkeys(annotations.subsets, "")
    for video_id, segments in annotations.segments.groupby("video"):
        lines = segments.to_csv(index=False).splitlines()
        digests[str(video_id)] = hash_json(sorted(lines))
    return digests


class _Session:
    """One rank's run, after all ranks have verified that their inputs are equal."""

    def __init__(
        self,
        backbone: Backbone,
        dataset: FinetuneDataset,
        extraction: ExtractSettings,
        settings: FinetuneSettings,
        context: DistributedContext,
    ) -> None:
        training_videos = [
            TrainingVideo.from_name(video_id, fingerprint)
            for video_id, fingerprint in dataset.training_fingerprints.items()
        ]
        self._backbone = replace(backbone, finetuned_on=(*backbone.finetuned_on, *training_videos))
        self._dataset = dataset
        self._extraction = extraction
        self._settings = settings
        self._context = context
        self._labels = dataset.split.training.labels
        self._sampler = self._build_sampler(dataset.split.training)
        validation_sampler = self._build_sampler(self._select_validation_labels())
        self._validation_samples = validation_sampler.list_validation_samples()

    def finetune_weights(self, weights_path: Path) -> FinetuneResult:
        """Train, unless `weights_path` already has weights with the same `training_digest`."""
        metadata = self._build_metadata()  # first, since it hashes the initial weights
        state_path = weights_path.with_name(f"resume-{metadata.training_digest}.pt")
        previous_metadata = read_finetune_metadata(str(weights_path))
        previous_digest = previous_metadata.training_digest if previous_metadata else None
        is_reusable = previous_digest == metadata.training_digest
        model = ClipClassifier(
            self._backbone,
            self._labels,
            self._settings,
            precision=self._extraction.precision,
            device=self._context.device,
        )
        with self._open_reader() as reader:
            finetuner = Finetuner(model, reader, self._settings, self._context)
            if is_reusable:
                self._load_weights(model, weights_path)
            else:
                self._train_model(finetuner, state_path)
            # Such weights are usable, but without a digest the same command trains again.
            if self._has_failed_training_clips(reader):
                metadata = metadata.apply_overrides(training_digest="")
            if self._context.rank == 0 and previous_metadata != metadata:
                if not is_reusable:
                    back_up_files(weights_path)
                save_finetuned(self._backbone.network, model.heads, metadata, weights_path)
                state_path.unlink(missing_ok=True)
            accuracy = finetuner.compute_accuracy(self._validation_samples)
        # Also a barrier: if a rank exited with a failure, torchrun would kill rank 0 as it saves.
        failures_by_rank = self._context.gather_objects(self._dataset.failures | reader.failures)
        return FinetuneResult(weights_path, accuracy, dict(ChainMap(*failures_by_rank)))

    def _build_sampler(self, annotations: Annotations) -> Sampler:
        durations_seconds = self._dataset.durations_seconds
        timeline = self._extraction.timeline
        return Sampler(annotations, self._labels, durations_seconds, timeline, self._settings)

    def _select_validation_labels(self) -> Annotations:
        """Return the held-out labels, without the videos that this or a previous run trained on."""
        held_out = self._dataset.split.held_out
        trained_on = [
            video_id
            for video_id in held_out.subsets
            if self._backbone.is_finetuned_on(video_id, self._dataset.fingerprints[video_id])
        ]
        if trained_on:
            logger.warning(
                "Not scoring %s: the weights are trained on the same videos.",
                format_name_list(trained_on, 3),
            )
        validation_ids = [video_id for video_id in held_out.subsets if video_id not in trained_on]
        validation = held_out.select_videos(validation_ids)
        has_unknown_class = (self._labels.encode_classes(validation.segments) < 0).any(axis=1)
        if unknown_classes := set(validation.segments["label"][has_unknown_class]):
            logger.warning(
                "Held-out classes that are not in the training labels count as incorrect: %s.",
                format_name_list(sorted(unknown_classes)),
            )
        return validation

    def _build_metadata(self) -> FinetuneMetadata:
        backbone = self._backbone
        timeline = self._extraction.timeline
        return FinetuneMetadata(
            backbone=backbone.name,
            architecture=getattr(backbone.network, "architecture", {}),
            preprocessing=backbone.preprocessing,
            min_frames=backbone.min_frames,
            window=timeline.window,
            stride=timeline.stride if "stride" in self._extraction.model_fields_set else None,
            fps=timeline.fps,
            classes=self._labels.spaces,
            trained_on=backbone.finetuned_on,
            training_digest=self._compute_training_digest(),
        )

    def _compute_training_digest(self) -> str:
        """Weights files store this digest, so the hashed values and their order are fixed."""
        extraction = self._extraction
        hashed_values: list[object] = [
            self._backbone.compute_weights_digest(),
            self._backbone.preprocessing.dump_for_hash(),
            [
                extraction.timeline.window,
                extraction.timeline.fps,
                extraction.precision,
                self._labels.spaces,
                self._dataset.training_fingerprints,
            ],
            self._settings.dump_for_hash(exclude={"clips_per_pass"}),
            [astuple(action) for action in self._sampler.actions],
        ]
        if extraction.source_fps:
            hashed_values.append(extraction.source_fps)
        if marks := self._dataset.split.training.marks.to_numpy().tolist():
            hashed_values.append(sorted(marks))
        return hash_json(hashed_values)[:12]

    def _open_reader(self) -> ClipReader:
        preprocessing = self._backbone.preprocessing
        device = self._context.device
        # Every decoder process would load a separate RAFT model onto the GPU.
        decoder_count = 1 if preprocessing.flow == "raft" else count_clip_decoders(device.type)
        thread_count = count_codec_threads(decoder_count)
        timeline = self._extraction.timeline
        requests = {
            video_id: DecodeRequest(
                video.path,
                timeline,
                (preprocessing,),
                device=str(device),
                thread_count=thread_count,
                source_fps=video.source_fps,
            )
            for video_id, video in self._dataset.videos.items()
        }
        return ClipReader(requests, decoder_count)

    def _load_weights(self, model: ClipClassifier, weights_path: Path) -> None:
        logger.info("Reusing %s, which was fine-tuned on the same data and settings.", weights_path)
        stored_backbone = load_backbone(self._backbone.name, str(weights_path))
        assert stored_backbone.classifier
        self._backbone.network.load_state_dict(stored_backbone.network.state_dict())
        model.heads.load_state_dict(nn.ModuleDict(stored_backbone.classifier.layers).state_dict())

    def _train_model(self, finetuner: Finetuner, state_path: Path) -> None:
        logger.info(
            "Fine-tuning %s on %s with %s.",
            self._backbone.name,
            format_count(len(self._dataset.split.training.subsets), "video"),
            format_count(len(self._sampler.actions), "action"),
        )
        finetuner.train_model(
            self._sampler,
            self._validation_samples,
            step_count=self._count_steps(),
            state_path=state_path,
        )

    def _count_steps(self) -> int:
        steps_per_epoch = self._sampler.clips_per_epoch / self._settings.batch_size
        if self._settings.epochs:
            return math.ceil(self._settings.epochs * steps_per_epoch)
        return max(math.ceil(_DEFAULT_EPOCHS * steps_per_epoch), _MIN_STEPS)

    def _has_failed_training_clips(self, reader: ClipReader) -> bool:
        """A collective: whether any rank failed to decode a clip of a training video."""
        failed_ids = set().union(*self._context.gather_objects(set(reader.failures)))
        return not failed_ids.isdisjoint(self._dataset.split.training.subsets)
