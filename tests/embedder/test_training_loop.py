"""Training on shards that exceed memory, after a stop, in several processes, and on CUDA."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from longplay.embedder import data
from longplay.embedder.config import EmbedderConfig
from longplay.embedder.networks.heads import KeypointHeads
from longplay.embedder.training.distributed import DistributedContext
from longplay.embedder.training.loop import (
    TrainingShards,
    iterate_batches,
    make_backward_pass,
    seed_generators,
    train_embedder,
)
from longplay.embedder.training.modules import KeypointTrainingModule, TdcCmcTrainingModule
from longplay.video.shards import NUM_MEL_BANDS, Clip
from tests.support.resuming import check_resumes, get_weights
from tests.support.toy_game import make_control_clips, make_room_sequence, write_clips

CPU_CONTEXT = DistributedContext(torch.device("cpu"))
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    rng = np.random.default_rng(0)
    root = tmp_path_factory.mktemp("shards")
    video_directory = write_clips(root / "video", [make_room_sequence(rng, 60) for _ in range(4)])
    control_directory = write_clips(root / "control", make_control_clips(rng, 40))
    return TrainingShards([video_directory], control_directory)


def write_numbered_video(root, video_index, step_count):
    """Write a video whose colors encode `video_index` and the step, as its audio does the step."""
    frames = np.zeros((step_count, 105, 80, 3), np.uint8)
    frames[..., 0] = video_index
    frames[..., 1] = np.arange(step_count)[:, None, None]
    log_mel = np.arange(1, step_count + 1, dtype=np.float16)[:, None].repeat(NUM_MEL_BANDS, axis=1)
    clips = [Clip(frames[rows], log_mel[rows]) for rows in np.array_split(np.arange(step_count), 7)]
    return write_clips(root / str(video_index), clips)


def test_streaming_stays_within_memory_and_covers_every_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "SEGMENT_STEPS", 24)
    directories = [write_numbered_video(tmp_path, *video) for video in enumerate((200, 130))]
    holdout_starts = (160, 104)
    datasets = data.stream_partitions(
        directories,
        KeypointHeads.input_spec,
        memory_bytes=100 * KeypointHeads.input_spec.bytes_per_step,
        total_steps=16,
        device=CPU_CONTEXT.device,
    )
    covered_frames = set()
    for dataset in islice(datasets, 16):
        assert len(dataset.frames) <= 50
        videos, steps = dataset.frames[:, 0, 0, :2].int().T
        assert torch.equal(dataset.audio[:, 0].int(), steps + 1)
        for index, start in enumerate(dataset.start_rows):
            segment_steps = steps[start : start + dataset.lengths[index]]
            assert (segment_steps.diff() == 1).all()
            expected_length = (segment_steps < holdout_starts[videos[start]]).sum()
            assert dataset.audio_train_lengths[index] == expected_length
        covered_frames |= set(zip(videos.tolist(), steps.tolist(), strict=True))
    assert len(covered_frames) == 330


def test_streamed_training_is_deterministic(shards, monkeypatch):
    monkeypatch.setattr(data, "SEGMENT_STEPS", 24)

    def compute_curve(memory_gb):
        config = EmbedderConfig(steps=12, video_pairs=2, control_clips=2, memory_gb=memory_gb)
        return train_embedder(shards, config, seed=0, context=CPU_CONTEXT)[1]

    assert compute_curve(0.006) == compute_curve(0.006) != compute_curve(4)


@pytest.mark.parametrize("saved_at", [4, 10], ids=["training", "finetuning"])
def test_streamed_training_resumes_exactly(shards, tmp_path, monkeypatch, saved_at):
    monkeypatch.setattr(data, "SEGMENT_STEPS", 60)
    config = EmbedderConfig(steps=7, video_pairs=2, control_clips=2, memory_gb=0.01)

    def train(checkpoint_manager):
        module, curve = train_embedder(
            shards, config, seed=0, context=CPU_CONTEXT, checkpoint_manager=checkpoint_manager
        )
        return get_weights(module), curve

    check_resumes(tmp_path, monkeypatch, train, saved_at)


WORKER_SCRIPT = """
import sys
from pathlib import Path
from longplay.common.weights import save_weights
from longplay.embedder.config import EmbedderConfig
from longplay.embedder.training.distributed import DistributedContext, init_distributed
from longplay.embedder.training.loop import TrainingShards, train_embedder

video_directory, control_directory, output_directory = map(Path, sys.argv[1:])
shards = TrainingShards([video_directory], control_directory)
config = EmbedderConfig(steps=4, video_pairs=2, control_clips=2)
with init_distributed() as shared:
    isolated = DistributedContext(shared.device, shared.rank)
    for name, context in (("shared", shared), ("isolated", isolated)):
        module, _ = train_embedder(shards, config, seed=0, context=context)
        save_weights(module.embedder, output_directory / f"{name}-{context.rank}")
"""


def test_distributed_ranks_sample_different_batches_and_share_weights(
    shards, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script_path = tmp_path / "worker.py"
    script_path.write_text(WORKER_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    options = ["--standalone", "--local-addr=127.0.0.1"]
    arguments = [*shards.video_directories, shards.control_pair_directory, tmp_path]
    subprocess.run([*torchrun, *options, script_path, *arguments], check=True)

    def have_equal_weights(*filenames):
        first, second = (load_file(tmp_path / filename) for filename in filenames)
        return all(torch.equal(first[name], second[name]) for name in first)

    assert have_equal_weights("shared-0", "shared-1")
    assert not have_equal_weights("isolated-0", "isolated-1")
    assert not have_equal_weights("shared-0", "isolated-0")


@requires_cuda
def test_cuda_graph_replay_resamples_augmentations(shards):
    context = DistributedContext()
    module = KeypointTrainingModule(EmbedderConfig(steps=1)).to(context.device)
    (batch,) = iterate_batches(module, shards, seed_generators(0), context)
    run_backward = make_backward_pass(module, batch)
    first_loss, second_loss = (run_backward(batch)["control_loss"].item() for _ in range(2))
    assert first_loss != second_loss
    assert first_loss == pytest.approx(second_loss, rel=0.5)


@requires_cuda
def test_cuda_graph_replay_computes_gradients_of_each_batch(shards):
    context = DistributedContext()
    module = TdcCmcTrainingModule(EmbedderConfig(network="paper", steps=2)).to(context.device)
    first_batch, second_batch = iterate_batches(module, shards, seed_generators(0), context)
    parameter = next(module.embedder.parameters())
    sum(0.2 * module(second_batch)[name] for name in module.loss_weights).backward()
    expected_gradient = parameter.grad.flatten().clone()
    run_backward = make_backward_pass(module, first_batch)

    def compute_similarity(batch):
        run_backward(batch)
        return torch.cosine_similarity(parameter.grad.flatten(), expected_gradient, dim=0)

    assert compute_similarity(second_batch) > 0.9 > compute_similarity(first_batch)
