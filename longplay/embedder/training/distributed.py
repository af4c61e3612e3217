"""Data-parallel training in the processes that `torchrun` starts."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, distributed

from longplay.common.devices import select_device
from longplay.common.state import decode_state, encode_state, get_state, load_state


@dataclass(frozen=True)
class DistributedContext:
    """This process's part in a training run. The defaults describe a single process."""

    device: torch.device = field(default_factory=select_device)
    rank: int = 0
    world_size: int = 1

    def all_reduce_mean(self, tensors: Sequence[Tensor]) -> None:
        """Replace each of `tensors` by its mean over all processes, in one collective call."""
        if self.world_size > 1:
            buffer = torch.cat([tensor.flatten() for tensor in tensors]) / self.world_size
            distributed.all_reduce(buffer)
            means = buffer.split([tensor.numel() for tensor in tensors])
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean.view(tensor.shape))

    def broadcast_state(self, **objects: object) -> None:
        """Load the state that `objects` have on rank 0 into those of every process."""
        if self.world_size > 1:
            message = [encode_state(get_state(objects))]
            distributed.broadcast_object_list(message)
            load_state(objects, decode_state(message[0]))


@contextmanager
def init_distributed() -> Iterator[DistributedContext]:
    """Join torchrun's process group, or else yield a single-process context."""
    device = select_device()
    if not distributed.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group(distributed.get_default_backend_for_device(device))
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
