"""The paper's observation builder, tracker and reward together, on a stub embedder."""

import numpy as np
import torch

from longplay.envs.interfaces import StepResult
from longplay.imitation.checkpoints import select_periodic_checkpoints
from longplay.imitation.observations.embedding import PaperObservationBuilder
from longplay.imitation.rewards import compute_paper_reward
from longplay.imitation.trackers.paper import PaperTracker
from longplay.rl.interfaces import Transition, reset_agent_state, step_agent_state


def embed_gray_level(frame_stacks):
    """Return an uncentered embedding with one direction per gray level of the newest frame."""
    return torch.eye(8)[frame_stacks[:, -1, 0, 0, 0].long()] + 3


def make_frames(gray_level):
    return np.full((1, 140, 140, 3), gray_level, np.uint8)


def test_paper_reward_follows_periodic_checkpoints_within_the_window():
    video_embeddings = np.eye(8, dtype=np.float32)[:6].repeat(16, axis=0) + 3
    checkpoints = select_periodic_checkpoints(video_embeddings)
    assert checkpoints.video_steps.tolist() == [0, 16, 32, 48, 64, 80]
    tracker = PaperTracker(checkpoints.embeddings, threshold=0.5, window=2)
    builder = PaperObservationBuilder(embed_gray_level, 2, tracker, checkpoints.mean_embedding)
    state = reset_agent_state(builder, tracker, make_frames(0))
    assert state.observations.shape == (1, builder.size)

    zeros = np.zeros(1, int)
    rewards = []
    # Stay; advance; stay; too far ahead; skip one; regress; advance again; the end; beyond it.
    for gray_level in (0, 1, 1, 4, 3, 2, 3, 5, 6):
        result = StepResult(make_frames(gray_level), zeros, zeros.astype(bool), zeros.astype(bool))
        state, progress = step_agent_state(builder, tracker, state, zeros, result)
        rewards.append(compute_paper_reward(Transition(result, progress, state.observations))[0])
    assert rewards == [0, 0.5, 0, 0, 0.5, 0, 0, 0.5, 0]
