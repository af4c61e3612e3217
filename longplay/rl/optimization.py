"""Gradient steps with Adam, and minibatch sampling."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_
from torch.optim.adam import adam

from longplay.common.state import State


class FusedAdam:
    """PyTorch's fused Adam kernel, with optional clipping of the first group's gradient norm.

    `torch.optim.Adam` gives the same numbers, but imports torch._dynamo, which takes seconds.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        max_gradient_norm: float | None = None,
    ) -> None:
        self.max_gradient_norm = max_gradient_norm
        self._groups: list[list[Tensor]] = []
        self._learning_rates: list[float] = []
        self._moments: dict[Tensor, list[Tensor]] = {}  # First moment, second moment, step count.
        self.add_param_group(parameters, learning_rate)

    def add_param_group(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        self._groups.append(trainable)
        self._learning_rates.append(learning_rate)
        for parameter in trainable:
            step_count = torch.zeros((), device=parameter.device)
            moments = torch.zeros_like(parameter), torch.zeros_like(parameter)
            self._moments[parameter] = [*moments, step_count]

    def set_learning_rate(self, learning_rate: float) -> None:
        self._learning_rates[0] = learning_rate

    def apply_gradients(self, loss: Tensor) -> None:
        """Backpropagate `loss` and take one step."""
        for parameter in self._moments:
            parameter.grad = None
        loss.backward()
        if self.max_gradient_norm:
            clip_grad_norm_(self._groups[0], self.max_gradient_norm, foreach=True)
        for group, learning_rate in zip(self._groups, self._learning_rates, strict=True):
            self._step_group(group, learning_rate)

    @torch.no_grad()
    def _step_group(self, group: list[Tensor], learning_rate: float) -> None:
        parameters = [parameter for parameter in group if parameter.grad is not None]
        if not parameters:
            return
        moments = [self._moments[parameter] for parameter in parameters]
        first_moments, second_moments, step_counts = map(list, zip(*moments, strict=True))
        adam(
            params=parameters,
            grads=[parameter.grad for parameter in group if parameter.grad is not None],
            exp_avgs=first_moments,
            exp_avg_sqs=second_moments,
            max_exp_avg_sqs=[],
            state_steps=step_counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=0,
            eps=1e-5,
            maximize=False,
        )

    def state_dict(self) -> State:
        return {"moments": list(self._moments.values())}

    def load_state_dict(self, state: State) -> None:
        for tensors, stored_tensors in zip(self._moments.values(), state["moments"], strict=True):
            for tensor, stored_tensor in zip(tensors, stored_tensors, strict=True):
                tensor.copy_(stored_tensor)


def sample_minibatches(
    count: int, size: int, rng: np.random.Generator, device: torch.device | None = None
) -> tuple[Tensor, ...]:
    """Return a permutation of `range(count)`, split into minibatches of `size` indices."""
    return torch.as_tensor(rng.permutation(count), device=device).split(size)
