"""A corridor with one key. Any door gives a small reward, and the last door a large one."""

from dataclasses import dataclass

from longplay.exploration.go_explore.cells.base import CellRepresentation

NOOP, LEFT, RIGHT, UNLOCK = range(4)
LAST_DOOR_X = 240
SMALL_REWARD = 1
LARGE_REWARD = 10


class ReplayOnlyDoorsEnv:
    action_set = (NOOP, LEFT, RIGHT, UNLOCK)
    step_count = 0

    def reset(self):
        self.x = 0
        self.key_count = 1

    def repeat_action(self, action):
        self.step_count += 1
        self.x = min(max(self.x + (action == RIGHT) - (action == LEFT), 0), LAST_DOOR_X)
        if action == UNLOCK and self.key_count:
            self.key_count = 0
            return LARGE_REWARD if self.x == LAST_DOOR_X else SMALL_REWARD
        return 0

    def get_lives(self):
        return 1

    def has_lost_life(self, previous_lives):
        return False

    def read_ram_position(self):
        return bytes((0, self.x, 0, 0))


class RestorableDoorsEnv(ReplayOnlyDoorsEnv):
    def clone_state(self):
        return bytes((self.x, self.key_count))

    def restore_state(self, state):
        self.x, self.key_count = state


@dataclass(frozen=True)
class DoorCells(CellRepresentation):
    counts_keys: bool = True

    def compute_cell(self, env, previous_cell):
        key_count = env.key_count if self.counts_keys else 0
        return bytes((key_count, env.x // 40)), bytes((env.x // 4,))
