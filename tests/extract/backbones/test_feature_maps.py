"""The feature maps of image models, against the outputs of the libraries' own layers."""

import pytest
import timm
import torch
import transformers as hf
from torch.nn import functional

from extract.backbones import hf_network, timm_models

CLIPS = torch.randn(2, 3, 1, 64, 64, generator=torch.Generator().manual_seed(0))
PATCH_COUNT = 16
BLOCK_INDICES = (3, 5, 7)
TRANSFORMER_CONFIG = {
    "image_size": 64,
    "patch_size": 16,
    "hidden_size": 16,
    "num_hidden_layers": 8,
    "num_attention_heads": 2,
}


def record_outputs(network, layers):
    outputs = []
    for layer in layers:
        layer.register_forward_hook(lambda _layer, _inputs, output: outputs.append(output))
    network(CLIPS)
    return list(outputs)


def find_layer_list(model, length):
    return next(
        module
        for module in model.modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == length
    )


def assert_maps_are_stage_outputs(family, network, stages):
    outputs = record_outputs(network, stages)
    expected = [output.movedim(1, 3).flatten(1, 2) for output in outputs]
    torch.testing.assert_close(family.get_map_function(network)(network, CLIPS), expected)


def assert_maps_are_patch_tokens(family, network, blocks):
    outputs = record_outputs(network, [blocks[index] for index in BLOCK_INDICES])
    expected = [functional.layer_norm(tokens[:, -PATCH_COUNT:], [16]) for tokens in outputs]
    torch.testing.assert_close(family.get_map_function(network)(network, CLIPS), expected)


def test_timm_convnet_maps_are_last_three_stages():
    model = timm.create_model("test_resnet")
    network = timm_models._TimmNetwork(model).eval()
    assert_maps_are_stage_outputs(timm_models, network, [model.layer2, model.layer3, model.layer4])


def test_timm_transformer_maps_are_patch_tokens():
    model = timm.create_model("test_vit", img_size=64, embed_dim=16, depth=8, reg_tokens=2)
    network = timm_models._TimmNetwork(model).eval()
    assert_maps_are_patch_tokens(timm_models, network, model.blocks)


@pytest.mark.parametrize("model_type", sorted(hf_network._CONVNET_MODEL_TYPES))
def test_hf_convnet_maps_are_last_three_stages(model_type):
    config = hf.AutoConfig.for_model(model_type, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4)
    model = hf.AutoModelForImageClassification.from_config(config)
    network = hf_network.HubNetwork(model, is_video=False).eval()
    assert_maps_are_stage_outputs(hf_network, network, find_layer_list(model, 4)[1:])


@pytest.mark.parametrize("model_type", sorted(hf_network._PATCH_TOKEN_MODEL_TYPES))
def test_hf_transformer_maps_are_patch_tokens(model_type):
    model = hf.AutoModel.from_config(hf.AutoConfig.for_model(model_type, **TRANSFORMER_CONFIG))
    network = hf_network.HubNetwork(model, is_video=False).eval()
    assert_maps_are_patch_tokens(hf_network, network, find_layer_list(model, 8))
