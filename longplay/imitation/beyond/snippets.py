"""A rollout policy that reuses the actions of demonstrations in rooms that look alike.

Rooms repeat, so a snippet that crossed one room usually crosses a similar one. Random actions need
tens of attempts for the same jump, and give longer trajectories.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product, repeat
from random import Random

import numpy as np

from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.frames import FRAMES_PER_STEP, SCREEN_HEIGHT
from longplay.exploration.go_explore.cells.base import CellRepresentation, RolloutRequest
from longplay.imitation.route.geometry import find_structures
from longplay.imitation.route.player import PlayerColorDetector

MATCH_OFFSETS_PX = tuple(product(range(-2, 3), range(-1, 2)))  # From the player's x and y.
MAX_CANDIDATES = 256
SIGNATURE_ROW_OFFSETS = np.arange(-9, 39, 3)  # From the player's y.
SIGNATURE_COLUMN_STRIDE = 2
# A candidate's probability falls by a factor of e for this many differing signature bits, plus the
# given fraction of the best candidate's.
MISMATCH_SCALE_BITS = 6
MISMATCH_SCALE_FRACTION = 0.25
# Hazards move periodically, and the periods divide this one.
PERIOD_STEPS = 256 // FRAMES_PER_STEP
PHASE_SCALE_STEPS = 3

SNIPPET_PROBABILITY = 0.75  # Of each part of a rollout. The other parts are random.
MEAN_SNIPPET_STEPS = 60
MEAN_RANDOM_STEPS = 12
RANDOM_WAIT_PROBABILITY = 0.1
RANDOM_WAIT_PROBABILITY_AFTER_DEATH = 0.3


class SnippetLibrary:
    """Each step of the demonstrations: the player's position and surroundings, and the action."""

    def __init__(self, game: str, color: int, demonstrations: tuple[bytes, ...]) -> None:
        detector = PlayerColorDetector(color)
        emulator = Emulator(game)
        self.actions = b"".join(demonstrations)
        self.phases = np.concatenate([np.arange(len(item)) + 1 for item in demonstrations])
        self.is_idle = np.zeros(len(self.actions) + 1, bool)
        self.indices_by_position: dict[tuple[int, int], list[int]] = defaultdict(list)
        signatures: list[np.ndarray] = []
        for actions in demonstrations:
            emulator.reset()
            previous_position = None
            for action in actions:
                emulator.repeat_action(action)
                screen = emulator.get_palette_screen()
                if position := detector.find_position(screen.tobytes()):
                    self.indices_by_position[position].append(len(signatures))
                self.is_idle[len(signatures)] = action == NOOP and position == previous_position
                previous_position = position
                signatures.append(compute_signature(screen, position[1] if position else 0))
        self.signatures = np.array(signatures)

    def sample_index(
        self, screen: np.ndarray, position: tuple[int, int], phase: int | None, rng: Random
    ) -> int | None:
        """Sample a step at `position` that looks like `screen`, preferably at the same `phase`."""
        x, y = position
        candidates = [
            index
            for dx, dy in MATCH_OFFSETS_PX
            for index in self.indices_by_position.get((x + dx, y + dy), ())
        ]
        if not candidates:
            return None
        indices = np.array(rng.sample(candidates, min(len(candidates), MAX_CANDIDATES)))
        differences = self.signatures[indices] ^ compute_signature(screen, y)
        mismatches = np.bitwise_count(differences).sum(axis=1)
        costs = mismatches / (MISMATCH_SCALE_BITS + MISMATCH_SCALE_FRACTION * mismatches.min())
        if phase is not None:
            offsets = (self.phases[indices] - phase) % PERIOD_STEPS
            costs += np.log1p(np.minimum(offsets, PERIOD_STEPS - offsets) / PHASE_SCALE_STEPS) * 2
        return rng.choices(indices.tolist(), np.exp(costs.min() - costs).tolist())[0]

    def iterate_actions(self, index: int, skips_idling: bool) -> Iterator[int]:
        """Yield the actions that follow the step at `index`."""
        for next_index in range(index + 1, len(self.actions)):
            if not (skips_idling and self.is_idle[next_index]):
                yield self.actions[next_index]


def compute_signature(screen: np.ndarray, y: int) -> np.ndarray:
    """Return the structures in the rows around `y`, as packed bits."""
    rows = screen[(y + SIGNATURE_ROW_OFFSETS).clip(0, SCREEN_HEIGHT - 1), ::SIGNATURE_COLUMN_STRIDE]
    return np.packbits(find_structures(rows)).view(np.uint64)


_load_library = lru_cache(maxsize=1)(SnippetLibrary)


@dataclass(frozen=True)
class SnippetPolicy:
    """A `RolloutPolicy`. Each worker builds the library once, since it is too large to send."""

    game: str
    player_color: int
    demonstrations: tuple[bytes, ...]
    rollout_steps = 64

    def generate_actions(
        self, env: Emulator, request: RolloutRequest, rng: Random
    ) -> Iterator[int]:
        library = _load_library(self.game, self.player_color, self.demonstrations)
        detector = PlayerColorDetector(self.player_color)
        has_died = request.previous_rollout_died
        wait_probability = (
            RANDOM_WAIT_PROBABILITY_AFTER_DEATH if has_died else RANDOM_WAIT_PROBABILITY
        )
        if rng.random() < wait_probability:
            yield from repeat(NOOP, rng.randrange(1, PERIOD_STEPS * 3 // 4))
        else:
            # A restore draws no screen, so the first action cannot depend on one.
            yield rng.choice(request.recent_actions[-1:] * 3 + bytes([NOOP]))
        while True:
            screen = env.get_palette_screen()
            position = detector.find_position(screen.tobytes())
            keeps_timing = rng.random() < 0.5
            index = None
            if position and rng.random() < SNIPPET_PROBABILITY:
                phase = env.ale.getEpisodeFrameNumber() // FRAMES_PER_STEP
                index = library.sample_index(screen, position, phase if keeps_timing else None, rng)
            if index is None:
                step_count = 1 + int(rng.expovariate(1 / MEAN_RANDOM_STEPS))
                part = request._replace(step_count=step_count, previous_rollout_died=False)
                yield from CellRepresentation().sample_actions(part, env.action_set, rng)
            else:
                step_count = 1 + int(rng.expovariate(1 / MEAN_SNIPPET_STEPS))
                yield from islice(library.iterate_actions(index, not keeps_timing), step_count)
