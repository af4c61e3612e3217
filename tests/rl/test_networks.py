import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, pixel_shuffle

from longplay.rl.interfaces import BuilderInputs, FrameFeatures
from longplay.rl.networks import ActorCritic, NatureCNN, make_mlp
from longplay.rl.observations import PixelObservationBuilder
from longplay.rl.optimization import FusedAdam
from tests.support.resuming import get_weights


def test_tiled_nature_cnn_equals_standard_one_on_last_four_frames():
    builder, network = PixelObservationBuilder(), NatureCNN(16)
    frames = np.random.default_rng(0).integers(256, size=(5, 1, 84, 84), dtype=np.uint8)
    state = builder.reset(BuilderInputs(FrameFeatures(frames[0]), None, None))
    for frame in frames[1:]:
        state, observations = builder.step(state, BuilderInputs(FrameFeatures(frame), None, None))
    first_layer = network.convolutions[0]
    with torch.no_grad():
        stack = torch.from_numpy(frames[1:].swapaxes(0, 1)) / 255
        maps = conv2d(stack, pixel_shuffle(first_layer.weight, 4), first_layer.bias, stride=4)
        maps = network.convolutions[1:](maps).permute(0, 2, 3, 1)
        expected = network.dense(maps.flatten(1)).relu()
        assert torch.allclose(network(torch.from_numpy(observations)), expected, atol=1e-4)


def test_actions_are_sampled_by_cumulative_probability():
    uniform_samples = np.array([0, 0.24, 0.26, 0.6, 0.999])
    observations = np.zeros((5, 2), np.float32)
    actions, log_probs, _ = ActorCritic(2, 4, 8).sample_actions(observations, uniform_samples)
    assert actions.tolist() == [0, 0, 1, 2, 3]
    assert log_probs == pytest.approx([math.log(0.25)] * 5)


def test_fused_adam_equals_pytorch_adam_with_clipping():
    torch.manual_seed(0)
    actual = make_mlp(3, 4)
    expected = deepcopy(actual)
    optimizer = FusedAdam(actual.parameters(), 0.01, max_gradient_norm=0.1)
    reference = torch.optim.Adam(expected.parameters(), 0.01, eps=1e-5, fused=True)
    for inputs in torch.rand(5, 8, 3):
        optimizer.apply_gradients(actual(inputs).sum())
        reference.zero_grad()
        expected(inputs).sum().backward()
        torch.nn.utils.clip_grad_norm_(expected.parameters(), 0.1, foreach=True)
        reference.step()
    assert get_weights(actual) == get_weights(expected)
