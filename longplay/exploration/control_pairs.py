"""Control pairs: the frames after a no-op and after another action, from the same state.

The two frames differ in what the player controls. A clip holds three such pairs from one scene, as
frames [no-op, action, no-op, action, no-op, action]. So much random play precedes the last pair
that the player's position, the enemies and the lives say little about the first two pairs: only
the scene connects them.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.executors import WorkerPool
from longplay.common.progress import make_progress_bar
from longplay.envs.emulator import NOOP, Emulator, sample_repeated_actions
from longplay.envs.frames import FRAMES_PER_STEP, resize_frame
from longplay.exploration.go_explore.rollout import RolloutContext
from longplay.exploration.go_explore.search import SearchState
from longplay.video.shards import Clip, ShardSample, pack_clip, write_shards

# Half-open ranges of the steps that a pair lasts, and of the steps before each pair.
PAIR_STEP_RANGE = (2, 6)
RANDOM_PLAY_STEP_RANGES = ((0, 1), (4, 16), (20, 110))
ROOM_CHANGE_PIXEL_FRACTION = 0.1  # A step that changes more of the screen has entered another room.
MAX_RANDOM_PLAY_ATTEMPTS = 3


def write_control_pairs(
    directory: Path,
    search: SearchState,
    clip_count: int,
    seed: int,
    pool: WorkerPool,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> int:
    """Write `clip_count` clips from the cells of `search` as shards. Return the frames emulated."""
    rng = np.random.default_rng(seed)
    entries = search.archive.entries
    # Earlier cells are sampled more often, because every episode passes through them.
    start_entries = [entries[int(len(entries) * value**2)] for value in rng.random(clip_count)]
    clip_seeds = rng.integers(2**63, size=clip_count)
    jobs = list(zip(map(search.get_cell_restore_data, start_entries), clip_seeds, strict=True))
    record_clips = partial(pool.map, partial(_record_clip, search.context), chunksize=8)
    frame_counts = []

    def iterate_samples() -> Iterator[ShardSample]:
        with make_progress_bar("control pairs", clip_count, "clips") as progress_bar:
            for sample, frame_count in checkpoint_manager.map_resumable(record_clips, jobs):
                frame_counts.append(frame_count)
                yield sample
                progress_bar.update()

    write_shards(directory, iterate_samples())
    return sum(frame_counts)


class FrameCounter:
    """Steps an emulator and counts the frames. ALE's own count is reset by each restore."""

    def __init__(self, emulator: Emulator) -> None:
        self.emulator = emulator
        self.frame_count = 0

    def repeat_action(self, action: int, frame_count: int = FRAMES_PER_STEP) -> int:
        self.frame_count += frame_count
        return self.emulator.repeat_action(action, frame_count)


def _record_clip(context: RolloutContext, job: tuple[bytes, int]) -> tuple[ShardSample, int]:
    """Return one clip and the number of frames emulated for it."""
    cell_restore_data, seed = job
    rng = np.random.default_rng(seed)
    emulator = cast(Emulator, context.return_to_cell(cell_restore_data))
    state = emulator.clone_state()
    counter = FrameCounter(emulator)
    replayed_frames = 0 if context.restores_state else len(cell_restore_data) * FRAMES_PER_STEP
    non_noop_actions = [action for action in emulator.action_set if action != NOOP]
    frames = []
    controllable = []
    for step_range in RANDOM_PLAY_STEP_RANGES:
        state = _play_within_scene(counter, state, int(rng.integers(*step_range)), rng)
        pair_frames = int(rng.integers(*PAIR_STEP_RANGE)) * FRAMES_PER_STEP
        for action in (NOOP, int(rng.choice(non_noop_actions))):
            emulator.restore_state(state)
            counter.repeat_action(action, pair_frames)
            frames.append(resize_frame(emulator.get_rgb_screen()))
            controllable.append(_is_controllable(counter))
    sample = pack_clip(Clip(np.stack(frames), controllable=np.array(controllable)), "png")
    return sample, replayed_frames + counter.frame_count


def _is_controllable(counter: FrameCounter) -> bool:
    """Return whether the next action affects the screen. In mid-air or while dying, it does not."""
    emulator = counter.emulator
    state = emulator.clone_state()
    distinct_screens = set()
    for action in emulator.action_set:
        emulator.restore_state(state)
        counter.repeat_action(action)
        distinct_screens.add(emulator.ale.getScreen().tobytes())
        if len(distinct_screens) > 1:
            return True
    return False


def _play_within_scene(
    counter: FrameCounter, state: bytes, step_count: int, rng: np.random.Generator
) -> bytes:
    """Return the state after random play, or `state` itself if every attempt changes the scene."""
    emulator = counter.emulator
    for _ in range(MAX_RANDOM_PLAY_ATTEMPTS):
        emulator.restore_state(state)
        if _preserves_scene(counter, sample_repeated_actions(emulator.action_set, step_count, rng)):
            return emulator.clone_state()
    return state


def _preserves_scene(counter: FrameCounter, actions: list[int]) -> bool:
    emulator = counter.emulator
    previous_screen = None
    for action in actions:
        # A positive reward means that an item was taken or a door was opened.
        if counter.repeat_action(action) > 0 or emulator.is_game_over():
            return False
        screen = emulator.ale.getScreen()
        if previous_screen is not None:
            changed_pixels = np.count_nonzero(screen != previous_screen)
            if changed_pixels > ROOM_CHANGE_PIXEL_FRACTION * screen.size:
                return False
        previous_screen = screen
    return True
