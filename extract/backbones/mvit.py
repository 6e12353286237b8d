"""MViT, from torchvision's or pytorchvideo's weights files. Each needs its library's network."""

from typing import Any

from torch import Tensor, nn
from torchvision.models.video import MViT, mvit_v1_b, mvit_v2_s

from extract.backbones.backbone import Backbone, create_square_preprocessing
from extract.backbones.classifiers import identify_action_classifier
from extract.backbones.feature_maps import MapFunction, average_video_tokens, flatten_cells
from extract.backbones.pooled_attention import fuse_attention
from extract.backbones.releases import FACEBOOK_URL, KINETICS, PYTORCH_URL, Release, Weights
from extract.backbones.state_dicts import Tensors, build_uninitialized, load_strictly, pop_heads
from extract.backbones.weights_files import read_tensors

DIMENSION = 768


def _create_release(url: str, *, licence: str, gflop: int) -> Release:
    return Release(urls=(url,), licence=licence, classes=KINETICS, dimension=DIMENSION, gflop=gflop)


RELEASES = {
    "mvit": {
        "v2-s": _create_release(
            f"{PYTORCH_URL}/mvit_v2_s-ae3be167.pth", licence="BSD-3-Clause", gflop=133
        ),
        "v1-b": _create_release(
            f"{PYTORCH_URL}/mvit_v1_b-dbeb1030.pth", licence="BSD-3-Clause", gflop=141
        ),
        "b-32x3": _create_release(
            f"{FACEBOOK_URL}/pytorchvideo/model_zoo/kinetics/MVIT_B_32x3_f294077834.pyth",
            licence="Apache-2.0",
            gflop=339,
        ),
    }
}
_SPACES_BY_HEAD = {"head.1": "action", "head.proj": "action"}
_PYTORCHVIDEO_TIME_EMBEDDING_KEY = "cls_positional_encoding.pos_embed_temporal"


def build_backbone(name: str, weights: Weights) -> Backbone:
    path = weights.path
    tensors = read_tensors(path)
    heads = pop_heads(tensors, _SPACES_BY_HEAD, DIMENSION)
    network = build_network(name, tensors, {})
    load_strictly(network, tensors, source=path, network_name="MViT")
    frame_count = _count_clip_frames(tensors)
    preprocessing = create_square_preprocessing(
        resize=256, crop=224, mean=0.45, std=0.225, frames=frame_count
    )
    classifier = identify_action_classifier(heads, path.parent)
    return Backbone(
        name,
        weights.name,
        network,
        preprocessing,
        classifier,
        map_function=get_map_function(network),
    )


def build_network(name: str, tensors: Tensors, architecture: dict[str, Any]) -> nn.Module:
    if _PYTORCHVIDEO_TIME_EMBEDDING_KEY in tensors:
        return _build_pytorchvideo_network(_count_clip_frames(tensors))
    is_version_2 = "blocks.0.attn.rel_pos_h" in tensors
    network = build_uninitialized(mvit_v2_s if is_version_2 else mvit_v1_b)
    network.head = nn.Identity()
    return fuse_attention(network)


def get_map_function(network: nn.Module) -> MapFunction:
    return _compute_torchvision_maps if isinstance(network, MViT) else _compute_pytorchvideo_maps


def _compute_torchvision_maps(network: Any, clips: Tensor) -> list[Tensor]:
    encoding = network.pos_encoding
    tokens = encoding(flatten_cells(network.conv_proj(clips)))
    return _run_blocks(network.blocks, tokens, (encoding.temporal_size, *encoding.spatial_size))


def _compute_pytorchvideo_maps(network: Any, clips: Tensor) -> list[Tensor]:
    encoding = network.cls_positional_encoding
    tokens = encoding(network.patch_embed(clips))
    return _run_blocks(network.blocks, tokens, encoding.patch_embed_shape)


def _run_blocks(blocks: nn.ModuleList, tokens: Tensor, grid_shape: tuple[int, ...]) -> list[Tensor]:
    for block in blocks:
        tokens, grid_shape = block(tokens, grid_shape)
    _, height, width = grid_shape
    return [average_video_tokens(tokens[:, 1:], height * width)]


def _build_pytorchvideo_network(frame_count: int) -> nn.Module:
    from extract.backbones.pytorchvideo_import import mvit_base_16x4, mvit_base_32x3

    network = mvit_base_32x3() if frame_count == 32 else mvit_base_16x4()
    network.head.proj = nn.Identity()
    return network


def _count_clip_frames(tensors: Tensors) -> int:
    """Only pytorchvideo's 32x3 model, with 16 time steps of 2 frames, takes 32 frames."""
    time_embeddings = tensors.get(_PYTORCHVIDEO_TIME_EMBEDDING_KEY)
    is_long = time_embeddings is not None and time_embeddings.shape[1:2] == (16,)
    return 32 if is_long else 16
