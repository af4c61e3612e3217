"""Baselines in plain PyTorch. Each argument is a job, such as "embed 500"."""

import sys

import numpy as np
import torch

from longplay.embedder.networks.keypoint import EMBEDDING_SIZE, KeypointEmbedder
from longplay.envs.frames import HALF_HEIGHT, HALF_WIDTH

BATCH_SIZE = 256
FRAME_SHAPE = HALF_HEIGHT, HALF_WIDTH, 3


@torch.inference_mode()
def embed_frames(frame_count: int) -> None:
    """Run the default network on frames that are already in memory."""
    embedder = KeypointEmbedder()
    batch = torch.randint(256, (BATCH_SIZE, *FRAME_SHAPE), dtype=torch.uint8)
    for start in range(0, frame_count, BATCH_SIZE):
        embedder(batch[: frame_count - start])


def match_embeddings(first_count: int, second_count: int, size: int = EMBEDDING_SIZE) -> None:
    """Find nearest neighbors in both directions, from one distance matrix."""
    distances = torch.cdist(torch.rand(first_count, size), torch.rand(second_count, size))
    distances.argmin(dim=0)
    distances.argmin(dim=1)


def match_pixels(first_count: int, second_count: int) -> None:
    match_embeddings(first_count, second_count, int(np.prod(FRAME_SHAPE)))


def train_network(step_count: int) -> None:
    """Train the default network and losses on one batch of the quick profile's shape."""
    from longplay.embedder.config import EmbedderConfig
    from longplay.embedder.data import make_blank_dataset
    from longplay.embedder.objectives import CONTROL_CLIP_FRAMES
    from longplay.embedder.training.modules import KeypointTrainingModule, SamplingInputs

    module = KeypointTrainingModule(EmbedderConfig())
    dataset = make_blank_dataset(module.heads.input_spec, CONTROL_CLIP_FRAMES)
    dataset.frames.random_(256)
    batch = module.sample_batch(SamplingInputs(dataset, dataset, 0), np.random.default_rng(0))
    optimizer = torch.optim.AdamW(module.parameters())
    for _ in range(step_count):
        metrics = module(batch)
        optimizer.zero_grad()
        torch.stack([metrics[name] for name in module.loss_weights]).nansum().backward()
        optimizer.step()


JOBS = {
    "embed": embed_frames,
    "match": match_embeddings,
    "match_pixels": match_pixels,
    "train": train_network,
}

if __name__ == "__main__":
    for name, *arguments in map(str.split, sys.argv[1:]):
        JOBS[name](*map(int, arguments))
