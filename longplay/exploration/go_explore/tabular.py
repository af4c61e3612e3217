"""Go-Explore in a tabular environment, for comparison with the other exploration methods."""

import numpy as np

from longplay.common.executors import InProcessPool
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.tabular import TabularMDP, TabularVectorEnv
from longplay.exploration.go_explore.cells.base import Cell, CellRepresentation
from longplay.exploration.go_explore.rollout import RolloutContext
from longplay.exploration.go_explore.search import advance_search, create_search
from longplay.exploration.metrics import MetricsRecorder


class TabularSearchEnv:
    """A `SearchEnv`. A cloned state includes the step count, so the time limit still applies."""

    def __init__(self, mdp: TabularMDP, seed: int) -> None:
        self.env = TabularVectorEnv(mdp, 1, seed)
        self.action_set = tuple(range(self.env.action_space.n))
        self.coverage_cell_ids: list[int] = []

    def reset(self) -> None:
        self.frame = self.env.reset()
        self.is_done = False

    def repeat_action(self, action: int) -> int:
        result = self.env.step(np.array([action]))
        self.frame = result.frames
        self.is_done = result.terminated[0] or result.truncated[0]
        self.coverage_cell_ids.append(result.coverage_cell_ids[0])
        return int(result.score_deltas[0])

    def get_lives(self) -> int:
        return 1

    def has_lost_life(self, previous_lives: int) -> bool:
        return self.is_done

    def read_ram_position(self) -> bytes:
        return bytes(4)

    def clone_state(self) -> bytes:
        return self.env.clone_state(0).tobytes()

    def restore_state(self, state: bytes) -> None:
        self.env.restore_state(0, np.frombuffer(state, int))


class ObservationCells(CellRepresentation):
    """Every distinct observation is a cell."""

    cell_interval_steps = 1
    rollout_steps = 30

    def compute_cell(self, env: TabularSearchEnv, previous_cell: Cell) -> Cell:
        return b"", env.frame.tobytes()


def explore_tabular_env(
    mdp: TabularMDP, total_steps: int, seed: int, recorder: MetricsRecorder
) -> None:
    """Run a search, and record it as one episode whose return is the best score so far."""
    env = TabularSearchEnv(mdp, seed)
    search = create_search(RolloutContext(lambda: env, ObservationCells()), seed)
    for _ in advance_search(search, total_steps * FRAMES_PER_STEP, InProcessPool()):
        recorder.record_steps(np.array(env.coverage_cell_ids, int), [], search.get_metrics().score)
        env.coverage_cell_ids.clear()
    recorder.record_steps(np.array(env.coverage_cell_ids, int), [search.get_metrics().score])
