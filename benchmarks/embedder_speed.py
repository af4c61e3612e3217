"""The embedders' training throughput, against a plain PyTorch loop in the same run.

    python -m benchmarks.embedder_speed

It writes synthetic shards, so it needs no emulator, ffmpeg or DVC, and uses a GPU if there is one.
Sampling and cropping batches is timed; decoding the shards, done once by both loops, is not.
"""

import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from benchmarks.plain_loop import run_plain_steps
from longplay.common.devices import select_device, supports_bf16
from longplay.common.executors import LocalPool
from longplay.embedder.config import EmbedderConfig
from longplay.embedder.objectives import CONTROL_CLIP_FRAMES
from longplay.embedder.training.distributed import DistributedContext
from longplay.embedder.training.loop import TrainingShards, run_training_steps
from longplay.embedder.training.modules import MODULE_CLASSES
from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH, resize_frames
from longplay.video.shards import (
    AUDIO_SAMPLES_PER_STEP,
    NUM_MEL_BANDS,
    Clip,
    pack_clip,
    write_shards,
)

NUM_VIDEOS = 3
CLIPS_PER_VIDEO = 16
CLIP_STEPS = 64
NUM_ROUNDS = 5


def make_frames(count: int, rng: np.random.Generator) -> np.ndarray:
    room = rng.integers(256, size=(SCREEN_HEIGHT // 10, SCREEN_WIDTH // 10, 3), dtype=np.uint8)
    frames = np.stack([room.repeat(10, axis=0).repeat(10, axis=1)] * count)
    for frame, (y, x) in zip(frames, rng.integers(140, size=(count, 2)), strict=True):
        frame[y : y + 20, x : x + 8] = 255
    return frames


def write_synthetic_shards(root: Path) -> TrainingShards:
    rng = np.random.default_rng(0)

    def make_video_clip() -> Clip:
        log_mel = rng.uniform(0, 60, (CLIP_STEPS, NUM_MEL_BANDS)).astype(np.float16)
        waveform = rng.integers(-127, 128, (CLIP_STEPS, AUDIO_SAMPLES_PER_STEP), np.int8)
        return Clip(make_frames(CLIP_STEPS, rng), log_mel, waveform=waveform)

    def make_control_clip() -> Clip:
        frames = resize_frames(make_frames(CONTROL_CLIP_FRAMES, rng))
        return Clip(frames, controllable=rng.random(CONTROL_CLIP_FRAMES) < 0.5)

    video_directories = [root / f"video-{index}" for index in range(NUM_VIDEOS)]
    for directory in video_directories:
        write_shards(
            directory, (pack_clip(make_video_clip(), "jpg") for _ in range(CLIPS_PER_VIDEO))
        )
    write_shards(root / "control", (pack_clip(make_control_clip(), "png") for _ in range(100)))
    return TrainingShards(video_directories, root / "control")


def measure_steps_per_second(loop_name: str, batch_size: int, shards: TrainingShards) -> float:
    """Return the median over NUM_ROUNDS rounds, after one warm-up round."""
    context = DistributedContext()
    is_cuda = context.device.type == "cuda"
    round_steps = max((4800 if is_cuda else 128) // batch_size, 1)
    total_steps = round_steps * (NUM_ROUNDS + 1)
    steps: Iterator[object]
    if loop_name == "plain":
        steps = run_plain_steps(shards.video_directories, batch_size, total_steps, context.device)
    else:
        config = EmbedderConfig(network=loop_name, steps=total_steps, video_pairs=batch_size)
        module = MODULE_CLASSES[config.network](config).to(context.device)
        steps = run_training_steps(module, shards, seed=0, context=context)
    end_times = []
    for _ in range(NUM_ROUNDS + 1):
        list(islice(steps, round_steps))
        if is_cuda:
            torch.cuda.synchronize()
        end_times.append(time.perf_counter())
    return round_steps / float(np.median(np.diff(end_times)))


def main(root: Path) -> None:
    shards = write_synthetic_shards(root)

    def measure_in_subprocess(loop_name: str, batch_size: int) -> float:
        # One process per loop, so that neither benefits from the other's process settings.
        with LocalPool(1) as pool:
            return pool.submit(measure_steps_per_second, loop_name, batch_size, shards).result()

    device = select_device()
    is_cuda = device.type == "cuda"
    hardware = torch.cuda.get_device_name() if is_cuda else f"{torch.get_num_threads()} cores"
    print(
        f"{hardware}, {'with' if supports_bf16(device) else 'no'} bf16, torch {torch.__version__}"
    )
    for batch_size in (32, 256 if is_cuda else 128):
        plain_rate = batch_size * measure_in_subprocess("plain", batch_size)
        paper_rate = batch_size * measure_in_subprocess("paper", batch_size)
        print(
            f"paper's network, batch {batch_size}: {paper_rate:,.0f} pairs/s; "
            f"plain loop {plain_rate:,.0f}; {paper_rate / plain_rate:.2f} times"
        )
    default_rate = measure_in_subprocess("longplay", EmbedderConfig().video_pairs)
    print(f"default network: {default_rate:,.1f} steps/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
