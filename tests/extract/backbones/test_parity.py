"""Each network against the output of its authors' code, or of the library that provides it."""

import numpy as np
import pytest
import torch
from torchvision.models import video

from extract.backbones import get_releases, load_backbone, pooled_attention, window_attention
from extract.video.transforms import FrameTransform
from tests.parity import synthetic
from tests.videos import make_scene_image, read_source_frames, write_lossless


def load_reference_feature(manifest_name):
    return torch.tensor(synthetic.load_manifest(manifest_name)["feature"])


def compute_logits(backbone, clips):
    return backbone.classifier.layers["action"](backbone.network(clips))


@pytest.mark.parametrize(
    ("manifest_name", "family", "dataset", "is_bgr"),
    [
        ("i3d-rgb", "i3d-rgb", "Kinetics-400", False),
        ("i3d-flow", "i3d-flow", "Kinetics-400", False),
        ("r2plus1d34-tsp", "r2plus1d", "ActivityNet", False),
        ("slowfast-epic", "slowfast", "EPIC-KITCHENS-100", True),
        ("timesformer-original", "timesformer", "Kinetics-400", False),
        ("omnivore-epic", "omnivore", "EPIC-KITCHENS-100", False),
        ("motionformer-epic", "motionformer", "EPIC-KITCHENS-100", True),
    ],
)
def test_network_matches_upstream_feature(parity_file, manifest_name, family, dataset, is_bgr):
    backbone = load_backbone(family, str(parity_file(manifest_name)))
    clip = synthetic.build_clip(manifest_name)
    actual = backbone.network(clip)[0]
    expected = load_reference_feature(manifest_name)
    assert (actual - expected).norm() / expected.norm() < 3e-5
    assert backbone.classifier.dataset == dataset
    assert backbone.preprocessing.bgr == is_bgr
    assert backbone.preprocessing.crop == clip.shape[3:]
    default_release = next(iter(get_releases(family).values()))
    assert len(actual) == default_release.dimension


def test_two_stream_i3d_concatenates_rgb_then_flow_and_sums_logits(parity_file):
    stream_names = ("i3d-rgb", "i3d-flow")
    backbone = load_backbone("i3d", f"{parity_file('i3d-flow')}+{parity_file('i3d-rgb')}")
    clip = torch.cat([synthetic.build_clip(name) for name in stream_names], dim=1)
    features = backbone.network(clip)[0]
    expected_features = torch.cat([load_reference_feature(name) for name in stream_names])
    assert torch.allclose(features, expected_features, atol=1e-3)
    expected_logits = torch.zeros(400)
    for name in stream_names:
        head = load_backbone(name, str(parity_file(name))).classifier.layers["action"]
        expected_logits += head(load_reference_feature(name))
    logits = backbone.classifier.layers["action"](features)
    assert torch.allclose(logits, expected_logits, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "release_name", "model_factory", "preset"),
    [
        ("r2plus1d-18", "kinetics400", video.r2plus1d_18, video.R2Plus1D_18_Weights.DEFAULT),
        ("mvit", "v1-b", video.mvit_v1_b, video.MViT_V1_B_Weights.DEFAULT),
        ("mvit", "v2-s", video.mvit_v2_s, video.MViT_V2_S_Weights.DEFAULT),
    ],
)
def test_backbone_matches_torchvision_model_and_preset(
    tmp_path, family, release_name, model_factory, preset
):
    torch.manual_seed(0)
    model = model_factory().eval()
    torch.save(model.state_dict(), tmp_path / "weights.pth")
    backbone = load_backbone(family, str(tmp_path / "weights.pth"))
    images = [make_scene_image(seed, 270, 480) for seed in range(16)]
    clip = preset.transforms()(torch.tensor(np.stack(images)).permute(0, 3, 1, 2))[None]
    assert torch.allclose(compute_logits(backbone, clip), model(clip), atol=1e-5)

    preprocessing = backbone.preprocessing
    transform = FrameTransform(preprocessing)
    source_frames = read_source_frames(write_lossless(tmp_path / "video.mkv", images))
    pixels = np.stack([transform(frame) for frame in source_frames])
    actual_frames = (pixels / 255 - preprocessing.mean) / preprocessing.std
    expected_frames = clip[0].permute(1, 2, 3, 0).numpy()
    assert np.abs(actual_frames - expected_frames).mean() < 0.02
    assert backbone.classifier.load_class_names()["action"] == preset.meta["categories"]
    assert get_releases(family)[release_name].urls == (preset.url,)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_32_frame_mvit_matches_pytorchvideo(tmp_path):
    from extract.backbones.pytorchvideo_import import mvit_base_32x3

    torch.manual_seed(0)
    model = mvit_base_32x3().eval()
    clip = torch.randn(1, 3, 32, 224, 224)
    torch.save({"model_state": model.state_dict()}, tmp_path / "weights.pyth")
    backbone = load_backbone("mvit", str(tmp_path / "weights.pyth"))
    assert backbone.preprocessing.frames == 32
    assert torch.allclose(compute_logits(backbone, clip), model(clip), atol=1e-5)


def test_inflated_timesformer_matches_vit_on_a_static_clip():
    from transformers import ViTForImageClassification

    vit = ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", layer_norm_eps=1e-6
    )
    image = torch.tensor(make_scene_image(0, 224, 224)).permute(2, 0, 1)[None] / 127.5 - 1
    clip = image[:, :, None].expand(-1, -1, 8, -1, -1)
    backbone = load_backbone("timesformer", "imagenet")
    assert torch.allclose(compute_logits(backbone, clip), vit(image).logits, atol=1e-3)
    assert backbone.classifier.load_class_names()["action"][1] == "goldfish"


@pytest.mark.parametrize("frame_count", [1, 5])
def test_window_attention_matches_torchvision_on_short_clips(frame_count):
    torch.manual_seed(0)
    model = video.SwinTransformer3d(
        patch_size=[2, 4, 4], embed_dim=8, depths=[2, 2], num_heads=[2, 4], window_size=[16, 7, 7]
    ).eval()
    for name, parameter in model.named_parameters():
        parameter.normal_(std=2 if "bias_table" in name else 0.3)
    clips = torch.randn(2, 3, frame_count, 56, 56)
    expected = model(clips)
    assert torch.allclose(window_attention.fuse_attention(model)(clips), expected, atol=1e-5)


def test_pooled_attention_matches_torchvision_with_large_position_bias():
    torch.manual_seed(0)
    grid = (3, 8, 8)
    attention = video.mvit.MultiscaleAttention(
        input_size=list(grid),
        embed_dim=8,
        output_dim=16,
        num_heads=2,
        kernel_q=[3, 3, 3],
        kernel_kv=[3, 3, 3],
        stride_q=[1, 2, 2],
        stride_kv=[1, 4, 4],
        residual_pool=True,
        residual_with_cls_embed=False,
        rel_pos_embed=True,
    )
    for parameter in attention.parameters():
        parameter.normal_(std=0.5)
    tokens = torch.randn(2, 1 + 3 * 8 * 8, 8)
    expected, _ = attention(tokens, grid)
    actual, output_grid = pooled_attention.fuse_attention(attention)(tokens, grid)
    assert output_grid == (3, 4, 4)
    assert torch.allclose(actual, expected, atol=1e-4)
