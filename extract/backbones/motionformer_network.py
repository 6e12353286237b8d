"""Motionformer: ViT-B with trajectory attention. Submodule names are upstream's state-dict keys."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from extract.backbones.feature_maps import average_video_tokens

DIMENSION = 768
FRAMES_PER_TIME_STEP = 2

_HEAD_COUNT = 12
_HEAD_DIMENSION = DIMENSION // _HEAD_COUNT
_BLOCK_COUNT = 12
_PATCH_SHAPE = (FRAMES_PER_TIME_STEP, 16, 16)
_GRID_SIZE = 14  # patches per side at 224 pixels
_NORM_EPSILON = 1e-6


def _build_sequential(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class _TrajectoryAttention(nn.Module):
    def __init__(self, time_step_count: int) -> None:
        super().__init__()
        self.time_step_count = time_step_count
        self.qkv = nn.Linear(DIMENSION, 3 * DIMENSION)
        self.proj_kv = nn.Linear(DIMENSION, 2 * DIMENSION)
        self.proj_q = nn.Linear(DIMENSION, DIMENSION)
        self.proj = nn.Linear(DIMENSION, DIMENSION)

    def forward(self, tokens: Tensor, *, class_token_only: bool) -> Tensor:
        """`tokens` is [batch, 1 + patches, dimension]: the class token, then patches by time."""
        qkv = self.qkv(tokens).unflatten(2, (3, _HEAD_COUNT, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        class_token = functional.scaled_dot_product_attention(query[:, :, :1], key, value)
        class_token = class_token.transpose(1, 2).flatten(2)
        if class_token_only:
            return self.proj(class_token)
        trajectories = self._compute_trajectories(query, key, value)
        patches = self._pool_trajectories(trajectories)
        return self.proj(torch.cat([class_token, patches], dim=1))

    def _compute_trajectories(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend from each patch to each time step separately.

        Returns [batch, patches, time steps, heads, head dimension].
        """
        keys = self._batch_time_steps(key)
        values = self._batch_time_steps(value)
        queries = query[:, None, :, 1:].expand(-1, self.time_step_count, -1, -1, -1).flatten(0, 1)
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        return attended.unflatten(0, (len(query), -1)).permute(0, 3, 1, 2, 4).contiguous()

    def _batch_time_steps(self, projection: Tensor) -> Tensor:
        """Drop the class token, and move the time steps into the batch axis."""
        patches = projection[:, :, 1:].unflatten(2, (self.time_step_count, -1))
        return patches.transpose(1, 2).flatten(0, 1)

    def _pool_trajectories(self, trajectories: Tensor) -> Tensor:
        """Attend along each trajectory. The query is its value at the patch's time step."""
        chunks = trajectories.chunk(self.time_step_count, dim=1)
        diagonals = [chunk[:, :, time_index] for time_index, chunk in enumerate(chunks)]
        queries = self.proj_q(torch.cat(diagonals, dim=1).flatten(2))
        queries = queries.flatten(0, 1).unflatten(1, (_HEAD_COUNT, -1))
        # Upstream projects every trajectory to keys. Applying the transposed projection to the
        # queries gives equal scores for an eighth of the work. The softmax cancels the key bias.
        key_weight = self.proj_kv.weight[:DIMENSION].unflatten(0, (_HEAD_COUNT, -1))
        key_weight = key_weight / _HEAD_DIMENSION**0.5
        queries = (queries.transpose(0, 1) @ key_weight).transpose(0, 1)
        queries = queries.unflatten(0, (len(trajectories), -1))
        scores = trajectories.flatten(3) @ queries.transpose(2, 3)  # [..., time steps, heads]
        # The released weights were trained with the unprojected trajectories as values.
        return (scores.softmax(dim=2).unsqueeze(4) * trajectories).sum(2).flatten(2)


class _Block(nn.Module):
    def __init__(self, time_step_count: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(DIMENSION, _NORM_EPSILON)
        self.norm2 = nn.LayerNorm(DIMENSION, _NORM_EPSILON)
        self.attn = _TrajectoryAttention(time_step_count)
        self.mlp = _build_sequential(
            fc1=nn.Linear(DIMENSION, 4 * DIMENSION),
            act=nn.GELU(),
            fc2=nn.Linear(4 * DIMENSION, DIMENSION),
        )

    def forward(self, tokens: Tensor, *, class_token_only: bool) -> Tensor:
        shortcut = tokens[:, :1] if class_token_only else tokens
        tokens = shortcut + self.attn(self.norm1(tokens), class_token_only=class_token_only)
        return tokens + self.mlp(self.norm2(tokens))


class Motionformer(nn.Module):
    def __init__(self, time_step_count: int) -> None:
        super().__init__()
        self.patch_embed_3d = _build_sequential(
            proj=nn.Conv3d(3, DIMENSION, kernel_size=_PATCH_SHAPE, stride=_PATCH_SHAPE)
        )
        self.cls_token = nn.Parameter(torch.zeros(1, 1, DIMENSION))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + _GRID_SIZE**2, DIMENSION))
        self.temp_embed = nn.Parameter(torch.zeros(1, time_step_count, DIMENSION))
        self.blocks = nn.ModuleList(_Block(time_step_count) for _ in range(_BLOCK_COUNT))
        self.norm = nn.LayerNorm(DIMENSION, _NORM_EPSILON)
        self.pre_logits = _build_sequential(fc=nn.Linear(DIMENSION, DIMENSION), act=nn.Tanh())

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self._embed_clips(clips)
        for block in self.blocks:
            tokens = block(tokens, class_token_only=block is self.blocks[-1])
        return self.pre_logits(self.norm(tokens[:, 0]))

    def compute_maps(self, clips: Tensor) -> list[Tensor]:
        tokens = self._embed_clips(clips)
        for block in self.blocks:
            tokens = block(tokens, class_token_only=False)
        patch_tokens = tokens[:, 1:]
        time_step_count = self.temp_embed.shape[1]
        return [average_video_tokens(patch_tokens, patch_tokens.shape[1] // time_step_count)]

    def _embed_clips(self, clips: Tensor) -> Tensor:
        patches = self.patch_embed_3d(clips)
        grid_shape = patches.shape[3:]
        positions = self.pos_embed[:, 1:].transpose(1, 2).unflatten(2, (_GRID_SIZE, _GRID_SIZE))
        if grid_shape != positions.shape[2:]:
            positions = functional.interpolate(positions, grid_shape, mode="bicubic")
        patches = patches + positions.unsqueeze(2)
        patches = patches + self.temp_embed.transpose(1, 2)[..., None, None]
        class_token = (self.cls_token + self.pos_embed[:, :1]).expand(len(clips), -1, -1)
        return torch.cat([class_token, patches.flatten(2).transpose(1, 2)], dim=1)
