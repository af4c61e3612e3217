"""Observation normalization by a running mean and standard deviation."""

import torch
from torch import Tensor, nn

CLIP_LIMIT = 5.0
SUBSAMPLE_SIZE = 256  # The approximate number of rows that one update reads.
MIN_RELATIVE_VARIANCE = 1e-3  # As a fraction of the mean variance of all inputs.


class RunningMeanStd(nn.Module):
    """Standardizes and clips each input, which amplifies the pixels that rarely change."""

    mean: Tensor
    variance: Tensor
    inverse_std: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        for name in ("mean", "variance", "inverse_std"):
            self.register_buffer(name, torch.zeros(size))
        self.register_buffer("count", torch.zeros(()))

    def update_statistics(self, rows: Tensor) -> None:
        """Add `rows`, [N, size], to the running mean and variance (Chan et al. 1979)."""
        # An odd stride does not select the same environments at every timestep.
        rows = rows[:: len(rows) // SUBSAMPLE_SIZE | 1].float()
        self.count.add_(len(rows))
        weight = len(rows) / self.count
        batch_mean = rows.mean(dim=0)
        mean_delta = batch_mean - self.mean
        batch_variance = (rows - batch_mean).square_().mean(dim=0)
        self.variance.lerp_(batch_variance + (1 - weight) * mean_delta**2, weight)
        self.mean.add_(weight * mean_delta)
        padded_variance = self.variance + MIN_RELATIVE_VARIANCE * self.variance.mean() + 1e-8
        self.inverse_std.copy_(padded_variance.rsqrt())

    def forward(self, rows: Tensor) -> Tensor:
        centered = rows.to(torch.float32, copy=True).sub_(self.mean)
        return centered.mul_(self.inverse_std).clamp_(-CLIP_LIMIT, CLIP_LIMIT)


def update_input_statistics(network: nn.Module, rows: Tensor) -> None:
    """Add `rows` to each `RunningMeanStd` in `network`."""
    for module in network.modules():
        if update_statistics := getattr(module, "update_statistics", None):
            update_statistics(rows)
