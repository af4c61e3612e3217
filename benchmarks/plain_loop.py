"""A baseline for the paper's TDC and CMC training: float32, eager mode and a DataLoader."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader, Dataset

from longplay.common.executors import get_core_count
from longplay.embedder.data import load_dataset, make_full_segment
from longplay.embedder.networks.heads import PaperHeads
from longplay.embedder.networks.paper import PaperAudioEncoder
from longplay.embedder.temporal_distance import DISTANCE_CLASSES, TemporalDistanceHead


class PlainResidualBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(*make_conv_layers(64, 64), nn.ReLU(), *make_conv_layers(64, 64))

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.layers(features)).relu()


def make_conv_layers(in_channels: int, out_channels: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)
    return [convolution, nn.BatchNorm2d(out_channels)]


def make_visual_encoder() -> nn.Module:
    layers = []
    for arguments in ((12, 32, 2), (32, 64), (64, 64)):
        layers += [*make_conv_layers(*arguments), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [PlainResidualBlock(), PlainResidualBlock(), PlainResidualBlock(), nn.Flatten()]
    layers += [nn.Linear(4096, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Linear(1024, 1024)]
    return nn.Sequential(*layers)


def make_audio_encoder() -> nn.Module:
    layers = []
    for in_channels, out_channels in ((256, 32), (32, 64), (64, 128), (128, 256)):
        layers += [nn.Conv1d(in_channels, out_channels, 8, padding=4), nn.BatchNorm1d(out_channels)]
        layers += [nn.ReLU(), nn.MaxPool1d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256 * 9, 1024))


class FramePairDataset(Dataset):
    """Two frame stacks, the second one's audio and their distance class, from decoded videos."""

    def __init__(self, shard_directories: Sequence[Path], size: int) -> None:
        self.videos = [
            load_dataset([make_full_segment(directory)], PaperHeads.input_spec)
            for directory in shard_directories
        ]
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, Tensor, int]:
        rng = np.random.default_rng(index)
        video = self.videos[rng.integers(len(self.videos))]
        distance_class = int(rng.integers(len(DISTANCE_CLASSES)))
        distance = rng.integers(*DISTANCE_CLASSES[distance_class], endpoint=True)
        first_step = rng.integers(4, len(video.frames) - distance - 4)
        second_step = first_step + distance
        stacks = []
        for step in (first_step, second_step):
            top, left = rng.integers(13, size=2)
            stack = video.frames[step - 3 : step + 1, top : top + 128, left : left + 128]
            stacks.append(stack.permute(0, 3, 1, 2).flatten(0, 1))
        return *stacks, video.audio[second_step - 4 : second_step + 5], distance_class


def run_plain_steps(
    shard_directories: Sequence[Path], batch_size: int, step_count: int, device: torch.device
) -> Iterator[None]:
    """Train for `step_count` gradient steps, and yield after each."""
    tdc_head = TemporalDistanceHead(1024, 1024)
    cmc_head = TemporalDistanceHead(1024, 1024)
    visual_encoder = make_visual_encoder()
    audio_encoder = make_audio_encoder()
    networks = nn.ModuleList([visual_encoder, audio_encoder, tdc_head, cmc_head]).to(device)
    compute_spectrogram = PaperAudioEncoder().to(device).compute_spectrogram
    optimizer = torch.optim.Adam(networks.parameters(), 1e-4)
    is_cuda = device.type == "cuda"
    num_workers = min(get_core_count() - 1, 12) if is_cuda else 0
    dataset = FramePairDataset(shard_directories, batch_size * step_count)
    for batch in DataLoader(dataset, batch_size, num_workers=num_workers, pin_memory=is_cuda):
        *stacks, waveforms, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        first, second = normalize(visual_encoder(torch.cat(stacks).float() / 255)).chunk(2)
        loss = cross_entropy(tdc_head(first, second), labels)
        audio_embeddings = normalize(audio_encoder(compute_spectrogram(waveforms)))
        loss += cross_entropy(cmc_head(first, audio_embeddings), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield
