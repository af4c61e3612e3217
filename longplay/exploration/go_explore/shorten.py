"""Shorten a trajectory without lowering its score, by hill climbing over random edits."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.progress import make_progress_bar
from longplay.common.state import State
from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.frames import FRAMES_PER_STEP, read_downscaled

MAX_REPLACED_STEPS = 48
MAX_LOOP_STEPS = 400
ACTION_CHANGE_COST = 2  # In steps.
LOOP_REMOVAL_PROBABILITY = 0.5
LOOP_START_SAMPLES = 2
# An edit is rejected once this fraction of the pixels has differed for more than this many steps.
DIVERGED_PIXEL_FRACTION = 0.1
MAX_DIVERGED_STEPS = 6


class StepSnapshot(NamedTuple):
    state: bytes
    score: int
    lives: int
    frame: np.ndarray


@dataclass
class HillClimbingState:
    actions: bytes
    snapshots: list[StepSnapshot]
    """One before the first action, and one after each action."""
    used_steps: int

    def state_dict(self) -> State:
        return {"actions": self.actions, "snapshots": self.snapshots, "used_steps": self.used_steps}

    def load_state_dict(self, state: State) -> None:
        self.actions = state["actions"]
        self.snapshots = [StepSnapshot(*fields) for fields in state["snapshots"]]
        self.used_steps = state["used_steps"]


def shorten_actions(
    game: str,
    actions: bytes,
    score: int,
    frame_budget: int,
    seed: int,
    get_end_state: Callable[[Emulator], object] | None = None,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> tuple[bytes, int, int]:
    """Return shortened `actions`, their score, and the frames used out of `frame_budget`.

    An edit is accepted if it reaches the score without losing another life, in fewer steps or with
    fewer action changes. The result ends at its last reward, unless `get_end_state` is given: then
    that function must return the same value after the result as after `actions`.
    """
    step_budget = frame_budget // FRAMES_PER_STEP
    if step_budget < 2 * len(actions):
        return actions, score, 0
    rng = np.random.default_rng(seed)
    emulator = Emulator(game)
    snapshots = [_take_snapshot(emulator, 0)]
    for action in actions:
        reward = emulator.repeat_action(action)
        snapshots.append(_take_snapshot(emulator, snapshots[-1].score + reward))
    expected_end_state = get_end_state(emulator) if get_end_state else None
    best = HillClimbingState(actions, snapshots, used_steps=len(actions))

    def try_edit(edit_start: int, edited_actions: bytes) -> None:
        if _compute_cost(edited_actions) >= _compute_cost(best.actions):
            return
        removed_steps = len(best.actions) - len(edited_actions)
        reference = best.snapshots[edit_start + removed_steps + 1 :]
        start = best.snapshots[edit_start]
        plays_to_end = get_end_state is not None
        suffix = _replay_suffix(
            emulator, start, edited_actions[edit_start:], reference, plays_to_end
        )
        best.used_steps += len(suffix) + 1
        keeps_end_state = get_end_state is None or (
            len(suffix) == len(reference) and get_end_state(emulator) == expected_end_state
        )
        if suffix and keeps_end_state and suffix[-1].score >= best.snapshots[-1].score:
            best.actions = edited_actions[: edit_start + len(suffix)]
            best.snapshots = best.snapshots[: edit_start + 1] + suffix

    checkpoint_manager.load_latest(best=best, rng=rng)
    with (
        make_progress_bar("shorten", frame_budget, "frames") as progress_bar,
        checkpoint_manager.save_periodically(best=best, rng=rng) as save_if_due,
    ):
        while best.used_steps + len(best.actions) <= step_budget and len(best.actions) > 1:
            if rng.random() < LOOP_REMOVAL_PROBABILITY:
                edit = _propose_loop_removal(best.actions, best.snapshots, rng)
            else:
                edit = _propose_replacement(best.actions, emulator.action_set, rng)
            try_edit(*edit)
            progress_bar.set_postfix(steps=len(best.actions), refresh=False)
            progress_bar.update(best.used_steps * FRAMES_PER_STEP - progress_bar.n)
            save_if_due()
    return best.actions, best.snapshots[-1].score, best.used_steps * FRAMES_PER_STEP


def _take_snapshot(emulator: Emulator, score: int) -> StepSnapshot:
    return StepSnapshot(
        emulator.clone_state(), score, emulator.get_lives(), read_downscaled(emulator)
    )


def _propose_loop_removal(
    actions: bytes, snapshots: list[StepSnapshot], rng: np.random.Generator
) -> tuple[int, bytes]:
    """Remove a long segment between two similar frames. Return its start and the new actions."""
    best_loop = (0.0, 0, 0)
    for start in rng.integers(len(actions), size=LOOP_START_SAMPLES).tolist():
        later_snapshots = snapshots[start + 1 : start + MAX_LOOP_STEPS]
        frames = np.stack([snapshot.frame for snapshot in later_snapshots])
        changed_pixels = np.count_nonzero(frames != snapshots[start].frame, axis=(1, 2))
        # The noise prevents a rejected removal from being proposed forever.
        noise = rng.lognormal(size=len(frames))
        scores = np.arange(1, len(frames) + 1) / (8 + changed_pixels) ** 2 * noise
        best_loop = max(best_loop, (scores.max(), start, start + 1 + int(scores.argmax())))
    _, start, end = best_loop
    return start, actions[:start] + actions[end:]


def _propose_replacement(
    actions: bytes, action_set: tuple[int, ...], rng: np.random.Generator
) -> tuple[int, bytes]:
    """Replace a segment by repeats of one action. Return its start and the new actions."""
    start = int(rng.integers(len(actions)))
    end = min(start + int(MAX_REPLACED_STEPS ** rng.random()), len(actions))
    random_action = int(rng.choice(action_set))
    action = rng.choice([NOOP, actions[max(start - 1, 0)], actions[end - 1], random_action])
    # An unchanged length preserves the timing of all later enemies.
    length = rng.choice([0, end - start, int(rng.integers(end - start))])
    return start, actions[:start] + bytes([action] * length) + actions[end:]


def _compute_cost(actions: bytes) -> int:
    return len(actions) + ACTION_CHANGE_COST * sum(1 for _ in groupby(actions))


def _replay_suffix(
    emulator: Emulator,
    start: StepSnapshot,
    actions: bytes,
    reference: list[StepSnapshot],
    plays_to_end: bool,
) -> list[StepSnapshot]:
    """Play `actions` from `start` until they reach the final score of `reference`.

    Stops early on a lost life, a lower score than `reference` has, or frames that diverge from it.
    """
    emulator.restore_state(start.state)
    score = start.score
    diverged_steps = 0
    snapshots: list[StepSnapshot] = []
    for action, expected in zip(actions, reference, strict=True):
        score += emulator.repeat_action(action)
        snapshot = _take_snapshot(emulator, score)
        if score >= reference[-1].score and (expected is reference[-1] or not plays_to_end):
            return [*snapshots, snapshot]
        changed_fraction = np.count_nonzero(snapshot.frame != expected.frame) / snapshot.frame.size
        diverged_steps = diverged_steps + 1 if changed_fraction > DIVERGED_PIXEL_FRACTION else 0
        has_diverged = diverged_steps > MAX_DIVERGED_STEPS
        if emulator.has_lost_life(expected.lives) or score < expected.score or has_diverged:
            break
        snapshots.append(snapshot)
    return snapshots
