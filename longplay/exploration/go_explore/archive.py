"""The archive: the best known trajectory to each cell, and the counts that cell selection uses."""

import zlib
from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longplay.exploration.go_explore.action_tree import ActionTreeNode
from longplay.exploration.go_explore.cells.base import Cell, CellRepresentation
from longplay.exploration.go_explore.rollout import SearchRollout

# A visit that is fewer steps from a lost life may be unrecoverable, so it replaces no entry.
MIN_SURVIVAL_STEPS = 8
RELAXED_MIN_SURVIVAL_STEPS = 3  # Applies to a cell that has reached MAX_CONSECUTIVE_DEATHS.
# After this many fatal rollouts in a row, a longer trajectory may replace the entry, to
# change the timing of enemies.
MAX_CONSECUTIVE_DEATHS = 4
# After this many rollouts in a row die at the same step as the previous one, death is unavoidable.
MAX_IDENTICAL_DEATHS = 2

# These apply if the archive has a step cost. A sticky action delays only a change of action.
STEPS_PER_ACTION_CHANGE = 0.5
SIGNIFICANT_GAIN_STEPS = 12  # A cell whose value grows by this many step costs counts as new.
MAX_RETIMING_STEPS = 64  # The value that a cell that dies repeatedly may lose by a replacement.

# All regions share one hash table, so memory is fixed. A collision makes a new feature look common.
FEATURE_SLOT_COUNT = 2**23
NO_FEATURE_SLOT = -1
REGION_HASH_MULTIPLIER = 2_654_435_761
NEW_CELLS_PER_DOUBLING = 4  # About this many cells are added each time a feature's count doubles.


class ArchiveEntry(NamedTuple):
    cell: Cell
    node: ActionTreeNode
    positive_score: int
    """The sum of the positive rewards: small penalties must not outweigh a large reward."""
    score: int
    steps_to_death: int
    """The steps until the rollout that found this entry lost a life; 0 if it did not."""
    compressed_state: bytes
    ram_position: bytes


class FeatureCountTable:
    """Measures the novelty of a frame by the count of its rarest feature: a pixel with its shade.

    An enemy and the player combine into countless frames, but each covers few pixels. The enemy's
    pixels soon become common, so a rare one means that the player is at a new position.
    """

    def __init__(self) -> None:
        self.counts = np.zeros(FEATURE_SLOT_COUNT, np.int32)

    def count_features(
        self, features: np.ndarray, region_indices: Sequence[int]
    ) -> tuple[list[int], list[bool]]:
        """Count one rollout's [visits, features] ids, once each, in the region of each visit.

        Returns the slot of each visit's rarest feature, and whether it justifies a new cell.
        """
        region_offsets = np.array(region_indices)[:, None] * REGION_HASH_MULTIPLIER
        slots = (features + region_offsets) & (FEATURE_SLOT_COUNT - 1)
        counts = self.counts[slots] + 1
        self.counts[slots] = counts
        rarest = np.arange(len(slots)), counts.argmin(axis=1)
        # Common positions still get a new cell periodically: the enemies' timing may be better.
        period = np.maximum(counts[rarest] // NEW_CELLS_PER_DOUBLING, 1)
        return slots[rarest].tolist(), (counts[rarest] % period == 0).tolist()


class RegionTable:
    """A region is a scene with one positive score. Cell selection divides the budget among them.

    A scene is the first part of a cell's key, such as a room with one inventory. The columns are
    indexed by scene or by region, in order of discovery.
    """

    def __init__(self) -> None:
        self.index_by_scene: dict[bytes, int] = {}
        self.scene_priorities = array("q")  # From the cell representation; higher is preferred.
        self.scene_levels = array("q")  # The game's level.
        self.scene_has_successor = array("b")
        """Whether another scene was first reached from this one."""

        self.index_by_key: dict[tuple[bytes, int], int] = {}
        self.scene_indices = array("q")
        self.positive_scores = array("q")
        self.explored_steps = array("q")
        """The total steps of the rollouts that began in the region."""
        self.has_successor = array("b")

    def get_or_add_region(
        self, scene: bytes, positive_score: int, predecessor: int | None, cells: CellRepresentation
    ) -> int:
        """Return the region's index. A new one is a successor of the region `predecessor`."""
        region_index = self.index_by_key.setdefault((scene, positive_score), len(self.index_by_key))
        if region_index < len(self.scene_indices):
            return region_index
        is_new_scene = scene not in self.index_by_scene
        if is_new_scene:
            self.index_by_scene[scene] = len(self.index_by_scene)
            self.scene_priorities.append(cells.get_priority(scene))
            self.scene_levels.append(cells.get_level(scene))
            self.scene_has_successor.append(False)
        if predecessor is not None:
            self.has_successor[predecessor] = True
            self.scene_has_successor[self.scene_indices[predecessor]] |= is_new_scene
        self.scene_indices.append(self.index_by_scene[scene])
        self.positive_scores.append(positive_score)
        self.explored_steps.append(0)
        self.has_successor.append(False)
        return region_index


class Archive:
    """`entries` and the columns that follow it are indexed by cell, in order of discovery.

    A cell keeps the trajectory with the highest score, and among those the shortest. With a
    `step_cost`, in points, it keeps the one with the highest `compute_value`.
    """

    def __init__(
        self, initial_state: bytes, feature_counts: FeatureCountTable | None, step_cost: float = 0
    ) -> None:
        self.initial_state = initial_state
        self.step_cost = step_cost
        self.feature_counts = feature_counts
        self.regions = RegionTable()
        self.nodes_by_score: dict[int, ActionTreeNode] = {}
        """The shortest trajectory that reaches each score on a positive reward, even if its entry
        was replaced. Also includes the trajectories that end an episode with only penalties."""
        self.index_by_cell: dict[Cell, int] = {}
        self.entries: list[ArchiveEntry] = []
        self.visit_counts = array("q")
        """The number of rollouts that began in the cell or passed through it."""
        self.region_indices = array("q")
        self.rarest_feature_slots = array("q")
        self.missing_neighbor_counts = array("b")
        self.consecutive_death_counts = array("q")
        self.identical_death_counts = array("q")
        self.last_death_steps = array("q")
        """The step at which the cell's last rollout lost a life; 0 if it did not."""

    def compute_value(self, score: int, node: ActionTreeNode) -> float:
        """Return `score`, less the cost of the steps and the action changes of `node`."""
        cost_steps = node.step_count + STEPS_PER_ACTION_CHANGE * node.change_count
        return score - self.step_cost * cost_steps

    def add_rollout(
        self, start: ArchiveEntry, rollout: SearchRollout, cells: CellRepresentation
    ) -> None:
        """Update the entries and the counts with a `rollout` that began at `start`."""
        self._update_nodes_by_score(start, rollout)
        self._update_death_counts(start, rollout)
        region_indices = self._update_regions(start, rollout, cells)
        rarest_slots, rarity_flags = self._count_features(rollout, region_indices, cells)
        node = start.node
        for (cell, visit), region_index, rarest_slot, is_rare in zip(
            rollout.visits.items(), region_indices, rarest_slots, rarity_flags, strict=True
        ):
            step_count, positive_score, score, state, ram_position = visit
            positive_score += start.positive_score
            score += start.score
            steps_to_death = len(rollout.actions) - step_count if rollout.died else 0
            index = self.index_by_cell.get(cell)
            first_step = node.step_count - start.node.step_count
            if index is None:
                should_store = is_rare
            else:
                actions = rollout.actions[first_step:step_count]
                should_store = self._should_replace(
                    index, positive_score, score, node, actions, steps_to_death
                )
            if should_store:
                node = node.extend(rollout.actions[first_step:step_count])
                entry = ArchiveEntry(
                    cell=cell,
                    node=node,
                    positive_score=positive_score,
                    score=score,
                    steps_to_death=steps_to_death,
                    compressed_state=compress_state(state, self.initial_state),
                    ram_position=ram_position,
                )
                index = self.put_entry(entry, region_index, cells)
            if index is not None:
                self.visit_counts[index] += 1
                if self.region_indices[index] == region_index:
                    self.rarest_feature_slots[index] = rarest_slot

    def record_selection(self, index: int) -> None:
        """Count a selection as a visit. Otherwise a cell in mid-fall would keep its weight."""
        self.visit_counts[index] += 1
        if self.feature_counts and self.rarest_feature_slots[index] != NO_FEATURE_SLOT:
            self.feature_counts.counts[self.rarest_feature_slots[index]] += 1

    def put_entry(self, entry: ArchiveEntry, region_index: int, cells: CellRepresentation) -> int:
        """Add `entry`, or replace the entry of its cell, and return the cell's index."""
        index = self.index_by_cell.setdefault(entry.cell, len(self.entries))
        if index == len(self.entries):
            self._append_row(entry, cells)
        elif (
            entry.positive_score != self.entries[index].positive_score
            or self.identical_death_counts[index] >= MAX_IDENTICAL_DEATHS
            or self._compute_gain(index, self.compute_value(entry.score, entry.node))
            > SIGNIFICANT_GAIN_STEPS
        ):
            # A higher score may mean a new item, and so new states to reach. A shortcut does not.
            self.visit_counts[index] = 0
        self.entries[index] = entry
        self.region_indices[index] = region_index
        self.consecutive_death_counts[index] = 0
        self.identical_death_counts[index] = 0
        self.last_death_steps[index] = entry.steps_to_death
        return index

    def _append_row(self, entry: ArchiveEntry, cells: CellRepresentation) -> None:
        self.entries.append(entry)
        self.visit_counts.append(0)
        self.region_indices.append(0)
        self.rarest_feature_slots.append(NO_FEATURE_SLOT)
        self.consecutive_death_counts.append(0)
        self.identical_death_counts.append(0)
        self.last_death_steps.append(0)
        neighbors = [self.index_by_cell.get(cell) for cell in cells.get_neighbors(entry.cell)]
        self.missing_neighbor_counts.append(neighbors.count(None))
        for neighbor_index in neighbors:
            if neighbor_index is not None:
                self.missing_neighbor_counts[neighbor_index] -= 1

    def _should_replace(
        self,
        index: int,
        positive_score: int,
        score: int,
        parent: ActionTreeNode,
        actions: bytes,
        steps_to_death: int,
    ) -> bool:
        """Return whether `parent`, extended by `actions`, is better than the entry at `index`."""
        current = self.entries[index]
        dies_repeatedly = self.consecutive_death_counts[index] >= MAX_CONSECUTIVE_DEATHS
        min_survival_steps = RELAXED_MIN_SURVIVAL_STEPS if dies_repeatedly else MIN_SURVIVAL_STEPS
        if 0 < steps_to_death < min_survival_steps:
            return False
        if self.identical_death_counts[index] >= MAX_IDENTICAL_DEATHS:
            return True
        if self.step_cost:
            gain = self._compute_gain(index, self.compute_value(score, parent.extend(actions)))
            return gain > -MAX_RETIMING_STEPS * dies_repeatedly
        if positive_score != current.positive_score:
            return positive_score > current.positive_score
        step_count = parent.step_count + len(actions)
        current_rank = (not current.steps_to_death, current.score, -current.node.step_count)
        return dies_repeatedly or (not steps_to_death, score, -step_count) > current_rank

    def _compute_gain(self, index: int, value: float) -> float:
        """Return by how many step costs `value` exceeds that of the entry at `index`."""
        if not self.step_cost:
            return 0
        current = self.entries[index]
        return (value - self.compute_value(current.score, current.node)) / self.step_cost

    def _update_nodes_by_score(self, start: ArchiveEntry, rollout: SearchRollout) -> None:
        scoring_steps = rollout.scoring_steps
        positive_score = start.positive_score + rollout.positive_score
        if rollout.died and rollout.score_delta < 0 and positive_score == 0:
            scoring_steps = [(len(rollout.actions), rollout.score_delta)]
        for step_count, score_delta in scoring_steps:
            score = start.score + score_delta
            shortest = self.nodes_by_score.get(score)
            if shortest is None or start.node.step_count + step_count < shortest.step_count:
                self.nodes_by_score[score] = start.node.extend(rollout.actions[:step_count])

    def _update_death_counts(self, start: ArchiveEntry, rollout: SearchRollout) -> None:
        index = self.index_by_cell[start.cell]
        if self.entries[index].node is not start.node:
            return
        death_step = len(rollout.actions) if rollout.died else 0
        if death_step:
            self.consecutive_death_counts[index] += 1
        else:
            self.consecutive_death_counts[index] = 0
        if death_step and death_step == self.last_death_steps[index]:
            self.identical_death_counts[index] += 1
        else:
            self.identical_death_counts[index] = 0
        self.last_death_steps[index] = death_step

    def _update_regions(
        self, start: ArchiveEntry, rollout: SearchRollout, cells: CellRepresentation
    ) -> list[int]:
        """Return the region index of each visit."""
        region_index = self.regions.index_by_key[start.cell[0], start.positive_score]
        self.regions.explored_steps[region_index] += len(rollout.actions)
        region_indices = []
        for (scene, _), visit in rollout.visits.items():
            positive_score = start.positive_score + visit[1]
            region_index = self.regions.get_or_add_region(
                scene, positive_score, region_index, cells
            )
            region_indices.append(region_index)
        return region_indices

    def _count_features(
        self, rollout: SearchRollout, region_indices: list[int], cells: CellRepresentation
    ) -> tuple[list[int], list[bool]]:
        if self.feature_counts and region_indices:
            features = cells.compute_features([position for _, position in rollout.visits])
            if features is not None:
                return self.feature_counts.count_features(features, region_indices)
        return [NO_FEATURE_SLOT] * len(region_indices), [True] * len(region_indices)


def compress_state(state: bytes, initial_state: bytes) -> bytes:
    """Compress the XOR of `state` and `initial_state`, which differ in few bytes."""
    return zlib.compress(_xor_states(state, initial_state), level=1) if state else b""


def decompress_state(compressed_state: bytes, initial_state: bytes) -> bytes:
    return _xor_states(zlib.decompress(compressed_state), initial_state)


def _xor_states(state: bytes, initial_state: bytes) -> bytes:
    initial_state = initial_state[: len(state)].ljust(len(state), b"\0")
    return (np.frombuffer(state, np.uint8) ^ np.frombuffer(initial_state, np.uint8)).tobytes()
