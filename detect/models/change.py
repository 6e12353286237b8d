"""An embedding of the distances between each feature row and nearby rows.

These distances measure motion and depend little on the scene, so they generalize to new videos
better than the features do. They add 2 to 4 points of mAP on FIR.
"""

import torch
from torch import Tensor, nn

WIDTH = 64
LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # in rows

_ALIGNMENT_COUNT = 3  # an interval starts at, is centred on, or ends at a row
_TRAINING_NOISE_STD = 0.4  # added to the logarithm of each squared distance
# Training measures the distances on a sample of the channels, whose error is below that noise.
_MIN_TRAINING_CHANNELS = 128


class ChangeEmbedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(_ALIGNMENT_COUNT * len(LAGS), WIDTH),
            nn.GELU(),
            nn.Linear(WIDTH, WIDTH),
            nn.LayerNorm(WIDTH),
        )

    def forward(self, features: Tensor, row_counts: Tensor) -> Tensor:
        """Map standardized [batch, rows, dimension] features to [batch, rows, WIDTH]."""
        dimension = features.shape[2]
        if self.training and dimension >= 2 * _MIN_TRAINING_CHANNELS:
            channel_step = dimension // _MIN_TRAINING_CHANNELS
            first_channel = int(torch.randint(channel_step, (), device=features.device))
            features = features[:, :, first_channel::channel_step].contiguous()
        mean_squares = _compute_distances(features, row_counts) ** 2 / features.shape[2]
        log_distances = (mean_squares + 0.02).log() + 1.5  # near zero for adjacent rows
        if self.training:
            log_distances = log_distances + _TRAINING_NOISE_STD * torch.randn_like(log_distances)
        # Balances the embedding against the features that it is concatenated with.
        gain = min(dimension**0.5 / 4, 3)
        return gain * self.layers(log_distances)


def _compute_distances(features: Tensor, row_counts: Tensor) -> Tensor:
    """Return [batch, rows, alignments * lags]: the distance between each interval's end rows.

    An interval is shifted to lie within its video. One that is longer than the video gives 0.
    """
    batch_size, row_count, _ = features.shape
    device = features.device
    distances = features.new_zeros(batch_size, row_count, len(LAGS))
    for column, lag in enumerate(LAGS):
        if lag < row_count:
            differences = features[:, lag:] - features[:, :-lag]
            distances[:, :-lag, column] = torch.linalg.vector_norm(differences, dim=2)
    lags = torch.tensor(LAGS * _ALIGNMENT_COUNT, device=device)
    alignments = torch.arange(len(lags), device=device) // len(LAGS)
    last_rows = (row_counts - 1)[:, None, None]
    start_rows = torch.arange(row_count, device=device)[:, None] - lags * alignments // 2
    start_rows = start_rows.minimum(last_rows - lags).clamp(min=0)
    return distances.repeat(1, 1, _ALIGNMENT_COUNT).gather(1, start_rows) * (lags <= last_rows)
