"""The training loop, with mixed precision and a CUDA graph where available."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.devices import supports_bf16
from longplay.common.process import reuse_freed_memory
from longplay.common.progress import make_progress_bar
from longplay.common.state import StatefulAttributes, TorchRandomState
from longplay.embedder.config import EmbedderConfig
from longplay.embedder.data import FrameDataset, stream_partitions
from longplay.embedder.metadata import EmbedderMetadata
from longplay.embedder.signature import compute_signature, serialize_signature
from longplay.embedder.training.distributed import DistributedContext
from longplay.embedder.training.modules import MODULE_CLASSES, Batch, SamplingInputs, TrainingModule
from longplay.video.shards import compute_shards_digest, has_audio

MAX_CURVE_POINTS = 50
CUDA_WARMUP_PASSES = 3
LearningCurve = list[dict[str, float | None]]
BackwardPass = Callable[[Batch], dict[str, Tensor]]


@dataclass(frozen=True)
class TrainingShards:
    video_directories: Sequence[Path]
    control_pair_directory: Path | None = None


class MetricHistory(StatefulAttributes):
    """The metrics of every completed training step."""

    state_attributes = ("step_count", "names", "values")

    def __init__(self, total_steps: int) -> None:
        self.total_steps = total_steps
        self.step_count = 0
        self.names: list[str] = []
        self.values = torch.empty(0)

    def record_step(self, metrics: dict[str, Tensor]) -> None:
        # Values stay on the device, because reading one would synchronize with it.
        row = torch.stack([value.float() for value in metrics.values()])
        if not self.step_count:
            self.names = list(metrics)
            self.values = row.new_zeros(self.total_steps, len(row))
        self.values = self.values.to(row.device)
        self.values[self.step_count] = row
        self.step_count += 1

    def compute_curve(self) -> LearningCurve:
        """Return the means over intervals of training; None where a metric was never defined."""
        curve: LearningCurve = []
        step = 0
        for interval in self.values.cpu().tensor_split(min(MAX_CURVE_POINTS, len(self.values))):
            step += len(interval)
            means = [None if np.isnan(mean) else mean for mean in interval.nanmean(dim=0).tolist()]
            curve.append({"step": step, **dict(zip(self.names, means, strict=True))})
        return curve


def train_embedder(
    shards: TrainingShards,
    config: EmbedderConfig,
    seed: int,
    *,
    context: DistributedContext | None = None,
    module_class: type[TrainingModule] | None = None,
    description: str = "train-embedder",
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> tuple[TrainingModule, LearningCurve]:
    """Return the trained module, on the CPU, and its learning curve."""
    context = context or DistributedContext()
    module_class = module_class or MODULE_CLASSES[config.network]
    torch.manual_seed(seed)
    module = module_class(config).to(context.device)
    history = MetricHistory(config.steps)
    training_manager = checkpoint_manager.get_child("training")
    with make_progress_bar(description, config.steps, "steps", visible=context.rank == 0) as bar:
        for _ in run_training_steps(module, shards, seed, context, history, training_manager):
            bar.update(history.step_count - bar.n)
    module.cpu()
    module.finetune_heads(shards.video_directories, seed, checkpoint_manager.get_child("finetune"))
    return module.eval(), history.compute_curve()


def make_metadata(
    module: TrainingModule, game: str, shard_directories: Mapping[str, Path]
) -> EmbedderMetadata:
    """Describe `module`, given the shard directory of each of its training videos by name."""
    videos = shard_directories.items()
    trains_cmc = module.loss_weights.get("cmc_loss")
    return EmbedderMetadata(
        network=module.config.network,
        game=game,
        videos={name: compute_shards_digest(directory) for name, directory in videos},
        videos_with_sound=[name for name, path in videos if trains_cmc and has_audio(path)],
        losses=tuple(name for name, weight in module.loss_weights.items() if weight),
        signatures={name: serialize_signature(compute_signature(path)) for name, path in videos},
    )


def run_training_steps(
    module: TrainingModule,
    shards: TrainingShards,
    seed: int,
    context: DistributedContext,
    history: MetricHistory | None = None,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> Iterator[dict[str, Tensor]]:
    """Take the gradient steps that remain after any checkpoint, and yield the metrics of each."""
    reuse_freed_memory()
    total_steps = module.config.steps
    history = history or MetricHistory(total_steps)
    parameters = list(module.parameters())
    optimizer = torch.optim.AdamW(parameters, weight_decay=module.weight_decay, fused=True)
    replicated = {"module": module, "optimizer": optimizer, "history": history}
    rng = seed_generators(seed, context.rank)
    objects = {**replicated, "rng": rng, "torch_rng": TorchRandomState()}
    checkpoint_manager.load_latest(**objects)
    context.broadcast_state(**replicated)
    if history.step_count and context.rank:
        # A checkpoint holds only the random state of rank 0.
        rng = seed_generators(seed, context.rank, history.step_count)
    run_backward = None
    with checkpoint_manager.save_periodically(**objects) as save_if_due:
        for batch in iterate_batches(module, shards, rng, context, history.step_count):
            run_backward = run_backward or make_backward_pass(module, batch)
            metrics = run_backward(batch)
            context.all_reduce_mean([param.grad for param in parameters if param.grad is not None])
            if module.max_gradient_norm:
                clip_grad_norm_(parameters, module.max_gradient_norm)
            progress_fraction = (history.step_count + 0.5) / total_steps
            optimizer.param_groups[0]["lr"] = module.compute_learning_rate(progress_fraction)
            optimizer.step()
            history.record_step(metrics)
            save_if_due()
            yield metrics


def seed_generators(*seeds: int) -> np.random.Generator:
    """Seed PyTorch's global generator from `seeds`, and return a NumPy generator."""
    rng = np.random.default_rng(seeds)
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


def iterate_batches(
    module: TrainingModule,
    shards: TrainingShards,
    rng: np.random.Generator,
    context: DistributedContext,
    first_step: int = 0,
) -> Iterator[Batch]:
    """Yield this process's batch for each step from `first_step` on."""
    config = module.config
    stream_datasets = partial(
        stream_partitions,
        input_spec=module.heads.input_spec,
        memory_bytes=config.memory_gb * 1e9 / (2 if module.uses_control_pairs else 1),
        total_steps=config.steps,
        device=context.device,
        first_partition=context.rank,
        first_step=first_step,
    )
    videos = stream_datasets(shards.video_directories)
    control_pairs: Iterator[FrameDataset | None] = repeat(None)
    if module.uses_control_pairs and shards.control_pair_directory:
        control_pairs = stream_datasets([shards.control_pair_directory])
    for step in range(first_step, config.steps):
        inputs = SamplingInputs(next(videos), next(control_pairs), (step + 1) / config.steps)
        yield module.sample_batch(inputs, rng)


def make_backward_pass(module: TrainingModule, example_batch: Batch) -> BackwardPass:
    """Return a function that sets the gradients of `module` for a batch and returns its metrics."""
    device = next(module.parameters()).device
    uses_bf16 = supports_bf16(device) and (device.type == "cuda" or module.uses_bf16_on_cpu)

    def run_backward(batch: Batch) -> dict[str, Tensor]:
        module.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16, cache_enabled=False):
            metrics = module(batch)
        weights = module.loss_weights
        losses = [weights[name] * metrics[name].nan_to_num() for name in weights]
        torch.stack(losses).sum().backward()
        return {name: value.detach() for name, value in metrics.items()}

    if device.type == "cuda":
        return _capture_cuda_graph(run_backward, example_batch)
    return run_backward


def _capture_cuda_graph(run_backward: BackwardPass, example_batch: Batch) -> BackwardPass:
    """Record the kernels once. Batches are so small that launch overhead would dominate."""
    static_batch = {name: tensor.clone() for name, tensor in example_batch.items()}
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
        with torch.cuda.stream(stream):
            for _ in range(CUDA_WARMUP_PASSES):
                run_backward(static_batch)
        graph = torch.cuda.CUDAGraph()
        # Only this thread is captured, because NCCL's watchdog thread keeps polling the device.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            static_metrics = run_backward(static_batch)

    def replay_graph(batch: Batch) -> dict[str, Tensor]:
        for name, tensor in static_batch.items():
            tensor.copy_(batch[name])
        graph.replay()
        return static_metrics

    return replay_graph
