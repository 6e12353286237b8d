"""The behaviour that every family must have, checked on its full-size network."""

import copy
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models.video import mvit_v2_s, r2plus1d_18

from extract.backbones import FAMILIES, get_releases, load_backbone
from extract.backbones.finetuned import save_finetuned
from extract.features.finetune_metadata import FinetuneMetadata
from extract.runtime.network import Network
from extract.settings import ExtractSettings
from pipeline import extract, finetune, run
from tests.videos import make_moving_images, write_lossless


@dataclass(frozen=True, kw_only=True)
class Case:
    """The weights come from `manifests`, from `model_factory`, or else from the hub."""

    release: str  # that the weights are equivalent to
    class_counts: dict[str, int]  # by label space; empty if the weights have no classifier
    model_name: str = ""  # for a family that ends in a colon
    manifests: tuple[str, ...] = ()
    model_factory: Callable[[], nn.Module] | None = None


KINETICS_COUNTS = {"action": 400}
EPIC_COUNTS = {"verb": 97, "noun": 300}
IMAGENET_COUNTS = {"action": 1000}
CASES = {
    "slowfast": Case(release="epic100", class_counts=EPIC_COUNTS, manifests=("slowfast-epic",)),
    "i3d": Case(
        release="kinetics400", class_counts=KINETICS_COUNTS, manifests=("i3d-rgb", "i3d-flow")
    ),
    "i3d-rgb": Case(release="kinetics400", class_counts=KINETICS_COUNTS, manifests=("i3d-rgb",)),
    "i3d-flow": Case(release="kinetics400", class_counts=KINETICS_COUNTS, manifests=("i3d-flow",)),
    "r2plus1d": Case(
        release="tsp-activitynet", class_counts={"action": 200}, manifests=("r2plus1d34-tsp",)
    ),
    "r2plus1d-18": Case(
        release="kinetics400", class_counts=KINETICS_COUNTS, model_factory=r2plus1d_18
    ),
    "mvit": Case(release="v2-s", class_counts=KINETICS_COUNTS, model_factory=mvit_v2_s),
    "timesformer": Case(release="imagenet", class_counts=IMAGENET_COUNTS),
    "omnivore": Case(
        release="epic100", class_counts={"action": 3806}, manifests=("omnivore-epic",)
    ),
    "motionformer": Case(
        release="epic100", class_counts=EPIC_COUNTS, manifests=("motionformer-epic",)
    ),
    "timm:": Case(
        release="pretrained", class_counts=IMAGENET_COUNTS, model_name="resnet50.a1_in1k"
    ),
    "hf:": Case(
        release="pretrained", class_counts=IMAGENET_COUNTS, model_name="google/vit-base-patch16-224"
    ),
}
FOREGROUND_DIMENSIONS = {"timm:": 3584, "hf:": 2304}  # a video backbone keeps its dimension
MIN_WINDOW = 2
# They describe where a network was loaded from, and do not affect its output.
SOURCE_ATTRIBUTES = {"architecture_digest", "config_mtime_ns", "name_or_path"}


@pytest.fixture(scope="module", params=CASES)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def release(family):
    return get_releases(family)[CASES[family].release]


@pytest.fixture(scope="module")
def weights_directory(parity_file):
    """The directory of the synthetic checkpoints, with class lists so that none is downloaded."""
    directory = parity_file("i3d-rgb").parent
    for space, class_count in EPIC_COUNTS.items():
        rows = "".join(f"{class_id},{space}{class_id}\n" for class_id in range(class_count))
        (directory / f"EPIC_100_{space}_classes.csv").write_text(f"id,key\n{rows}")
    (directory / "epic_action_classes.csv").write_text("verb,noun\n" * 3806)
    activitynet_path = directory / "activitynet_v1-3_action_label_mapping.json"
    activitynet_path.write_text(json.dumps(list(range(200))))
    return directory


@pytest.fixture(scope="module")
def options(family, parity_file, weights_directory):
    """The `backbone` and `weights` arguments of the family's case."""
    case = CASES[family]
    if case.manifests:
        weights = "+".join(str(parity_file(name)) for name in case.manifests)
    elif case.model_factory:
        weights = str(weights_directory / f"{family}.pt")
        torch.manual_seed(0)
        torch.save(case.model_factory().state_dict(), weights)
    else:
        weights = case.release
    return {"backbone": family + case.model_name, "weights": weights}


@pytest.fixture(scope="module")
def backbone(options):
    return load_backbone(options["backbone"], options["weights"])


@pytest.fixture
def unoptimized_torch_runner(monkeypatch):
    """Skip OpenVINO conversion and batch norm folding, which need extra forward passes."""
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(Network, "simplify_graph", lambda network, device: network)


@pytest.fixture
def real_video(real_data):
    return real_data / "awkward-videos" / "derived_cover_art_first.mp4"  # 30 frames


def list_module_settings(network):
    """Return each submodule's class and public scalar attributes, such as `eps` and `training`."""
    settings_by_module = {}
    for module_name, module in network.named_modules():
        settings = {"class": type(module)}
        for name, value in vars(module).items():
            is_setting = not name.startswith("_") and name not in SOURCE_ATTRIBUTES
            if is_setting and isinstance(value, int | float | str | tuple | list):
                settings[name] = value
        settings_by_module[module_name] = settings
    return settings_by_module


def read_hub_config(network):
    """Return the transformers configuration, if any, without `dtype`, which loading sets."""
    architecture = getattr(network, "architecture", {})
    config = json.loads(architecture.get("config", "{}"))
    config.pop("dtype", None)
    return config


def assert_equal_tensors(actual_module, expected_module):
    """Also compare non-persistent buffers, which no file stores."""
    actual = actual_module.state_dict() | dict(actual_module.named_buffers())
    expected = expected_module.state_dict() | dict(expected_module.named_buffers())
    assert actual.keys() == expected.keys()
    assert [key for key in expected if not torch.equal(actual[key], expected[key])] == []


def test_every_family_has_a_case():
    assert CASES.keys() == FAMILIES.keys()


@pytest.mark.usefixtures("unoptimized_torch_runner")
def test_extract_writes_one_distinct_row_per_window(options, backbone, release, tmp_path):
    window = max(backbone.min_frames or 0, MIN_WINDOW)  # a short window lowers the cost
    # The windows differ in content for RGB, and in the direction of motion for flow.
    images = make_moving_images(window, seed=0) + make_moving_images(window, seed=1)[::-1]
    video_path = write_lossless(tmp_path / "video.mkv", images)
    result = extract(
        video_path,
        tmp_path,
        window=window,
        stride=window,
        device="cpu",
        precision="fp32",
        pooling="mean",
        **options,
    )
    assert result.failures == {}
    video = result.features.read("video")
    row_count, dimension = video.features.shape
    assert row_count == 2
    assert video.times == pytest.approx(np.array([0.5, 1.5]) * window / 30)
    assert release.dimension in (dimension, None)
    assert np.isfinite(video.features).all()
    first_row, second_row = video.features
    assert np.linalg.norm(first_row - second_row) > 1e-3 * np.linalg.norm(first_row)
    if backbone.classifier:
        assert {layer.in_features for layer in backbone.classifier.layers.values()} == {dimension}


def test_foreground_maps_have_documented_dimension(family, backbone, release):
    default_pooling = backbone.apply_settings(ExtractSettings()).preprocessing.pooling
    assert default_pooling == ("foreground" if family in FOREGROUND_DIMENSIONS else "mean")
    backbone = backbone.apply_settings(ExtractSettings(pooling="foreground"))
    module = backbone.build_uint8_network()
    tensors = dict(module.named_parameters()) | dict(module.named_buffers())
    meta_tensors = {name: tensor.to("meta") for name, tensor in tensors.items()}
    pixels = torch.zeros(2, *backbone.preprocessing.input_shape, dtype=torch.uint8, device="meta")
    feature_maps = torch.func.functional_call(module, meta_tensors, pixels)
    for batch_size, cell_count, _ in (feature_map.shape for feature_map in feature_maps):
        assert batch_size == 2
        assert cell_count in (7**2, 8**2, 14**2, 28**2)
    dimension = sum(feature_map.shape[2] for feature_map in feature_maps)
    assert dimension == FOREGROUND_DIMENSIONS.get(family, release.dimension)


def test_classifier_has_one_output_and_name_per_class(family, backbone):
    classifier = backbone.classifier
    layers = classifier.layers if classifier else {}
    names_by_space = classifier.load_class_names() if classifier else {}
    output_counts = {space: layer.out_features for space, layer in layers.items()}
    name_counts = {space: len(names) for space, names in names_by_space.items()}
    assert output_counts == name_counts == CASES[family].class_counts


def test_finetuned_weights_load_as_the_same_network(backbone, tmp_path):
    network = copy.deepcopy(backbone.network)
    for parameter in network.parameters():
        parameter.add_(0.01)  # so that loading the pretrained weights instead fails
    heads = nn.ModuleDict({"action": nn.Linear(4, 3)})
    metadata = FinetuneMetadata(
        backbone=backbone.name,
        architecture=getattr(network, "architecture", {}),
        preprocessing=backbone.preprocessing,
        min_frames=backbone.min_frames,
        window=32,
        fps=30,
        classes={"action": ("sit", "walk")},
        trained_on=(),
        training_digest="",
    )
    path = tmp_path / "weights.safetensors"
    save_finetuned(network, heads, metadata, path)
    loaded = load_backbone(backbone.name, str(path))
    path.unlink()  # up to 500 MB
    assert_equal_tensors(loaded.network, network)
    assert list_module_settings(loaded.network) == list_module_settings(network)
    assert read_hub_config(loaded.network) == read_hub_config(network)
    assert loaded.preprocessing == backbone.preprocessing
    assert loaded.map_function is backbone.map_function
    assert loaded.min_frames == backbone.min_frames
    assert_equal_tensors(nn.ModuleDict(loaded.classifier.layers), heads)
    assert loaded.classifier.load_class_names() == {"action": ["sit", "walk"]}


@pytest.mark.slow
def test_release_gflop_matches_counted_operations(family, backbone, release):
    if family.endswith(":"):  # the cost depends on the model
        assert release.gflop is None
        return
    backbone = backbone.apply_settings(ExtractSettings())
    network = copy.deepcopy(backbone.build_uint8_network()).to("meta")
    pixels = torch.zeros(1, *backbone.preprocessing.input_shape, dtype=torch.uint8, device="meta")
    with FlopCounterMode(display=False) as counter, torch.enable_grad():
        network(pixels)
    assert counter.get_total_flops() / 1e9 == pytest.approx(release.gflop, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("window", "stride", "row_count"), [(32, 16, 1), (16, 4, 5), (16, 16, 2)])
def test_run_detects_actions_in_a_real_video(
    real_video, options, release, tmp_path, window, stride, row_count
):
    result = run(real_video, tmp_path, window=window, stride=stride, **options)
    video = result.extraction.caches[0].read(real_video.stem)
    assert video.times == pytest.approx((np.arange(row_count) * stride + window / 2) / 30)
    assert release.dimension in (video.features.shape[1], None)
    assert len(np.unique(video.features, axis=0)) == row_count
    assert len(result.detections.segments)


@pytest.mark.slow
def test_finetune_writes_changed_weights(real_video, options, backbone, tmp_path):
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text(f"video,start,end,label\n{real_video.stem},0,1,sit")
    result = finetune(
        real_video,
        labels_path,
        tmp_path,
        subset="all",
        window=16,
        epochs=2,  # the heads start at zero, so the network gets its first gradient in step 2
        batch_size=1,
        freeze=0.8,
        **options,
    )
    finetuned = load_backbone(options["backbone"], str(result.weights))
    assert finetuned.compute_weights_digest() != backbone.compute_weights_digest()
    assert finetuned.network.state_dict().keys() == backbone.network.state_dict().keys()
    assert finetuned.classifier.load_class_names() == {"action": ["sit"]}
    result.weights.unlink()
