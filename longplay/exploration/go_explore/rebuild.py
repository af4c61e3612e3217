"""Recompute the states of a search from its actions, for another version of the emulator."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from longplay.common.executors import WorkerPool
from longplay.common.progress import make_progress_bar
from longplay.exploration.go_explore.action_tree import ROOT_NODE, ActionTreeNode, index_ancestors
from longplay.exploration.go_explore.archive import (
    Archive,
    ArchiveEntry,
    compress_state,
    decompress_state,
)
from longplay.exploration.go_explore.rollout import RolloutContext
from longplay.exploration.go_explore.search import SearchState


class ReplayedNode(NamedTuple):
    compressed_state: bytes
    score: int
    is_alive: bool


def rebuild_states(
    search: SearchState, initial_archive: Archive, pool: WorkerPool
) -> tuple[SearchState, int]:
    """Return `search` with new states, and the number of trajectories whose replay differs.

    `initial_archive` is from a new search on this emulator. Those trajectories are dropped. If
    there are none, the search continues exactly as it would have.
    """
    stored = search.archive
    all_entries = stored.entries + [plan.entry for plan in search.pending_rollouts]
    nodes = index_ancestors(
        [*(entry.node for entry in all_entries), *stored.nodes_by_score.values()]
    )
    replayed = _replay_tree(search.context, initial_archive, list(nodes), pool)

    def rebuild_entry(entry: ArchiveEntry) -> ArchiveEntry | None:
        result = replayed.get(entry.node)
        if not result or not result.is_alive or result.score != entry.score:
            return None
        return entry._replace(compressed_state=result.compressed_state)

    entries = list(filter(None, map(rebuild_entry, stored.entries)))
    plans = [
        plan._replace(entry=entry)
        for plan in search.pending_rollouts
        if (entry := rebuild_entry(plan.entry))
    ]
    nodes_by_score = {
        score: node
        for score, node in stored.nodes_by_score.items()
        if node in replayed and replayed[node].score == score
    }
    valid_count = len(entries) + len(plans) + len(nodes_by_score)
    dropped_count = len(all_entries) + len(stored.nodes_by_score) - valid_count
    if not dropped_count:
        stored.initial_state = initial_archive.initial_state
        stored.entries = entries
        return replace(search, pending_rollouts=plans), 0
    archive = Archive(initial_archive.initial_state, stored.feature_counts, stored.step_cost)
    archive.regions = stored.regions
    archive.nodes_by_score = nodes_by_score
    for entry in entries:
        stored_index = stored.index_by_cell[entry.cell]
        index = archive.put_entry(entry, stored.region_indices[stored_index], search.context.cells)
        archive.visit_counts[index] = stored.visit_counts[stored_index]
        archive.rarest_feature_slots[index] = stored.rarest_feature_slots[stored_index]
    rooms = {entry.ram_position[0] for entry in entries}
    max_level = max(entry.ram_position[3] for entry in entries)
    search = replace(search, archive=archive, pending_rollouts=[], rooms=rooms, max_level=max_level)
    return search, dropped_count


def _replay_tree(
    context: RolloutContext, initial_archive: Archive, nodes: list[ActionTreeNode], pool: WorkerPool
) -> dict[ActionTreeNode, ReplayedNode]:
    """Play the last actions of each node once, in breadth-first order."""
    initial_state = initial_archive.initial_state
    # A demonstration may lose a life, unlike a rollout.
    initial_nodes = index_ancestors(entry.node for entry in initial_archive.entries)
    demonstrated = {(node.step_count, node.last_actions) for node in initial_nodes}
    cells = context.cells
    allows_life_loss = cells.compute_cell_on_life_loss(cells.initial_cell) is not None
    children = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)
    replayed = {ROOT_NODE: ReplayedNode(compress_state(initial_state, initial_state), 0, True)}
    replay_node = partial(_replay_node, context, initial_state)
    edges = [(ROOT_NODE, child) for child in children[ROOT_NODE]]
    with make_progress_bar("rebuild", len(nodes), "nodes") as progress_bar:
        while edges:
            jobs = []
            for parent, node in edges:
                parent_actions = b"" if context.restores_state else parent.get_actions()
                jobs.append((replayed[parent], parent_actions, node.last_actions))
            next_edges = []
            for (_, node), result in zip(edges, pool.map_chunked(replay_node, jobs), strict=True):
                is_demonstrated = (node.step_count, node.last_actions) in demonstrated
                is_alive = result.is_alive or allows_life_loss or is_demonstrated
                replayed[node] = result._replace(is_alive=is_alive)
                if is_alive:
                    next_edges += [(node, child) for child in children[node]]
            edges = next_edges
            progress_bar.update(len(jobs))
    return replayed


def _replay_node(
    context: RolloutContext, initial_state: bytes, job: tuple[ReplayedNode, bytes, bytes]
) -> ReplayedNode:
    parent, cell_restore_data, actions = job
    if context.restores_state:
        cell_restore_data = decompress_state(parent.compressed_state, initial_state)
    env = context.return_to_cell(cell_restore_data)
    initial_lives = env.get_lives()
    score = parent.score + sum(map(env.repeat_action, actions))
    compressed_state = compress_state(context.clone_state(env), initial_state)
    return ReplayedNode(compressed_state, score, is_alive=not env.has_lost_life(initial_lives))
