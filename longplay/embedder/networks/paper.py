"""The visual and audio networks of Aytar et al. 2018."""

import math
from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from longplay.envs.frames import resize_frames
from longplay.video.shards import MU_LAW_MU

FRAME_SIZE_PX = 140
FRAME_SIZE = (FRAME_SIZE_PX, FRAME_SIZE_PX)
CROP_SIZE_PX = 128
FRAME_STACK_OFFSETS = (-3, -2, -1, 0)  # In steps, relative to the step that is embedded.
EMBEDDING_SIZE = 1024
NUM_FREQUENCY_BINS = 256
HOP_LENGTH = 64
POOLED_SPECTROGRAM_WIDTH = 9


def crop_center(frames: Tensor) -> Tensor:
    """Return the crop of `frames` [..., FRAME_SIZE_PX, FRAME_SIZE_PX, 3] used outside training."""
    crop = slice((FRAME_SIZE_PX - CROP_SIZE_PX) // 2, (FRAME_SIZE_PX + CROP_SIZE_PX) // 2)
    return frames[..., crop, crop, :]


def _make_conv_block(in_channels: int, out_channels: int, stride: int = 1) -> list[nn.Module]:
    # BatchNorm would cancel a bias.
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels)]


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_make_conv_block(channels, channels),
            nn.ReLU(inplace=True),
            *_make_conv_block(channels, channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.layers(features)).relu_()


class PaperEmbedder(nn.Module):
    name: ClassVar[Literal["paper"]] = "paper"
    embedding_size = EMBEDDING_SIZE

    def __init__(self) -> None:
        super().__init__()
        layers = []
        for block_shape in ((3 * len(FRAME_STACK_OFFSETS), 32, 2), (32, 64, 1), (64, 64, 1)):
            # A ReLU after the pooling equals one before it, and runs on a quarter of the values.
            layers += [*_make_conv_block(*block_shape), nn.MaxPool2d(2), nn.ReLU()]
        self.backbone = nn.Sequential(*layers, *(_ResidualBlock(64) for _ in range(3)))
        self.dense = nn.Sequential(
            nn.Linear(64 * (CROP_SIZE_PX // 16) ** 2, EMBEDDING_SIZE, bias=False),
            nn.BatchNorm1d(EMBEDDING_SIZE),
            nn.ReLU(inplace=True),
            nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, frame_stacks: Tensor) -> Tensor:
        """Map [N, 4, CROP_SIZE_PX, CROP_SIZE_PX, 3], from 0 to 255, to unit [N, EMBEDDING_SIZE]."""
        device_type = frame_stacks.device.type
        is_autocast = torch.is_autocast_enabled(device_type)
        # Converted once, and not scaled: the first BatchNorm normalizes the scale.
        pixels = torch.cat(frame_stacks.unbind(dim=1), dim=3).permute(0, 3, 1, 2)
        pixels = pixels.to(torch.get_autocast_dtype(device_type) if is_autocast else torch.float32)
        return normalize(self.dense(self.backbone(pixels).permute(0, 2, 3, 1).flatten(1)))

    @torch.inference_mode()
    def compute_frame_embeddings(self, frame_chunks: Iterable[np.ndarray]) -> np.ndarray:
        """Return unit embeddings [steps, EMBEDDING_SIZE] of the frame stack at each step."""
        device = next(self.parameters()).device
        embeddings = [self(stacks.to(device)).cpu() for stacks in _stack_frames(frame_chunks)]
        return torch.cat(embeddings).numpy()


def _stack_frames(frame_chunks: Iterable[np.ndarray]) -> Iterator[Tensor]:
    """Yield the frame stacks of each chunk. The video's first frame is repeated as padding."""
    stack_size = len(FRAME_STACK_OFFSETS)
    previous_frames = None
    for chunk in frame_chunks:
        frames = crop_center(torch.from_numpy(resize_frames(chunk, FRAME_SIZE)))
        if previous_frames is None:
            previous_frames = frames[[0] * (stack_size - 1)]
        frames = torch.cat([previous_frames, frames])
        previous_frames = frames[1 - stack_size :]
        yield frames.unfold(0, stack_size, 1).movedim(-1, 1)


class PaperAudioEncoder(nn.Module):
    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_width, out_width in ((NUM_FREQUENCY_BINS, 32), (32, 64), (64, 128), (128, 256)):
            # An image of height 1, because only 2-D layers have the fast channels-last kernels.
            layers += [nn.Conv2d(in_width, out_width, (1, 8), padding=(0, 4), bias=False)]
            layers += [nn.BatchNorm2d(out_width), nn.MaxPool2d((1, 2)), nn.ReLU()]
        dense = nn.Linear(256 * POOLED_SPECTROGRAM_WIDTH, EMBEDDING_SIZE)
        self.layers = nn.Sequential(*layers, nn.Flatten(), dense)
        self.register_buffer("window", torch.hann_window(2 * NUM_FREQUENCY_BINS), persistent=False)
        self.to(memory_format=torch.channels_last)

    def compute_spectrogram(self, waveforms: Tensor) -> Tensor:
        """Map mu-law bytes [N, steps, samples] to log-powers [N, NUM_FREQUENCY_BINS, windows]."""
        levels = waveforms.flatten(1).float()
        samples = levels.sign() * (levels.abs() * (math.log1p(MU_LAW_MU) / 127)).expm1() / MU_LAW_MU
        windows = samples.unfold(1, 2 * NUM_FREQUENCY_BINS, HOP_LENGTH) * self.window
        # The DC bin carries no information.
        spectra = torch.fft.rfft(windows)[:, :, 1:]
        power = spectra.real.square().addcmul_(spectra.imag, spectra.imag)
        return power.add_(1e-4).log_().transpose(1, 2)

    def forward(self, waveforms: Tensor) -> Tensor:
        spectrogram = self.compute_spectrogram(waveforms)
        return normalize(self.layers(spectrogram.mT[:, None].permute(0, 3, 1, 2)))
