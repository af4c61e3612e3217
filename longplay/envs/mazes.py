"""Grid mazes with an egocentric top-down view. The actions are forward, turn left, turn right."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from longplay.envs.tabular import TabularMDP, Television

ROOM_STRIDE = 5  # The side of a room in cells, including one wall.
VIEW_RADIUS = 4
HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
WALL_COLOR = 20, 20, 20
GOAL_COLOR = 255, 255, 255
TELEVISION_CHANNEL_COUNT = 4096
TELEVISION_ROW_COUNT = 3
EXPERT_TARGET_COUNT = 64


def make_maze(seed: int) -> TabularMDP:
    """Return a maze of 7 by 7 rooms."""
    rng = np.random.default_rng(seed)
    floor_mask = _generate_floor_mask(7, extra_door_probability=0.25, rng=rng)
    return _build_mdp(floor_mask, start_position=(2, 2), goal_quantile=0.6, rng=rng)


def make_slippery_maze(seed: int) -> TabularMDP:
    """Return the maze with random action noise, so that no open-loop policy is reliable."""
    return replace(make_maze(seed), slip_probability=0.2)


def make_noisy_tv_maze(seed: int) -> TabularMDP:
    """Return the maze with a noisy TV in the second room, and an action to change its channel."""
    mdp = make_maze(seed)
    room_mask = np.zeros_like(mdp.floor_mask)
    first_span = slice(1, ROOM_STRIDE)
    second_span = slice(ROOM_STRIDE + 1, 2 * ROOM_STRIDE)
    has_east_door = mdp.floor_mask[first_span, ROOM_STRIDE].any()
    room_mask[(first_span, second_span) if has_east_door else (second_span, first_span)] = True
    shape = (TELEVISION_CHANNEL_COUNT, TELEVISION_ROW_COUNT, *mdp.observations.shape[2:])
    channels = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    return replace(
        mdp,
        next_state=np.column_stack([mdp.next_state, np.arange(len(mdp.observations))]),
        rewards=np.pad(mdp.rewards, ((0, 0), (0, 1))),
        region_masks={"television": room_mask},
        television=Television(channels, room_mask.ravel()[mdp.cell_ids]),
    )


def make_two_wings_maze(seed: int) -> TabularMDP:
    """Return two mazes that meet only at the start: the detachment test of Ecoffet et al. 2019."""
    rng = np.random.default_rng(seed)
    west_mask = _generate_floor_mask(4, extra_door_probability=0, rng=rng)
    east_mask = _generate_floor_mask(4, extra_door_probability=0, rng=rng)
    side = len(west_mask)
    corridor_row = 2 * ROOM_STRIDE + 2
    floor_mask = np.hstack([west_mask, np.zeros((side, 3), bool), east_mask])
    floor_mask[corridor_row, side - 1 : side + 4] = True
    columns = np.arange(floor_mask.shape[1])
    region_masks = {
        "west": floor_mask & (columns < side),
        "east": floor_mask & (columns >= side + 3),
    }
    mdp = _build_mdp(floor_mask, start_position=(corridor_row, side + 1), goal_quantile=1, rng=rng)
    return replace(mdp, region_masks=region_masks)


def generate_expert_observations(
    mdp: TabularMDP, step_count: int, num_envs: int, rng: np.random.Generator
) -> np.ndarray:
    """Return [step_count, num_envs, ...] observations along shortest paths to random targets.

    They replace gameplay videos in a tabular environment.
    """
    state_count, action_count = mdp.next_state.shape
    reverse_edges = mdp.next_state.ravel(), np.arange(state_count).repeat(action_count)
    edge_weights = np.ones(state_count * action_count)
    reverse_graph = coo_array((edge_weights, reverse_edges), (state_count, state_count)).tocsr()
    target_states = rng.integers(state_count, size=EXPERT_TARGET_COUNT)
    distances = shortest_path(reverse_graph, unweighted=True, indices=target_states)
    states = np.full(num_envs, mdp.initial_state)
    target_indices = rng.integers(EXPERT_TARGET_COUNT, size=num_envs)
    observations = []
    for _ in range(step_count):
        has_arrived = distances[target_indices, states] == 0
        target_indices[has_arrived] = rng.integers(EXPERT_TARGET_COUNT, size=has_arrived.sum())
        next_states = mdp.next_state[states]
        actions = distances[target_indices[:, None], next_states].argmin(axis=1)
        states = next_states[np.arange(num_envs), actions]
        observations.append(mdp.observations[states])
    return np.stack(observations)


def _generate_floor_mask(
    rooms_per_side: int, extra_door_probability: float, rng: np.random.Generator
) -> np.ndarray:
    """Return rooms joined by a random spanning tree of doors, and by random extra doors."""
    side = rooms_per_side * ROOM_STRIDE + 1
    floor_mask = np.ones((side, side), bool)
    floor_mask[::ROOM_STRIDE] = False
    floor_mask[:, ::ROOM_STRIDE] = False
    rooms = np.arange(rooms_per_side**2).reshape(rooms_per_side, rooms_per_side)
    edges = np.hstack(
        [[rooms[:-1].ravel(), rooms[1:].ravel()], [rooms[:, :-1].ravel(), rooms[:, 1:].ravel()]]
    )
    graph = coo_array((1 + rng.random(edges.shape[1]), edges), (rooms.size, rooms.size))
    tree = minimum_spanning_tree(graph.toarray()).toarray()
    for room, neighbor in edges.T:
        if tree[room, neighbor] or rng.random() < extra_door_probability:
            row, column = np.multiply(divmod(neighbor, rooms_per_side), ROOM_STRIDE)
            offset = rng.integers(1, ROOM_STRIDE)
            door = (row + offset, column) if neighbor == room + 1 else (row, column + offset)
            floor_mask[door] = True
    return floor_mask


def _build_mdp(
    floor_mask: np.ndarray,
    start_position: tuple[int, int],
    goal_quantile: float,
    rng: np.random.Generator,
) -> TabularMDP:
    """Return the MDP whose states are pairs of a floor cell and a heading.

    The goal is at `goal_quantile` of the cells, sorted by their distance from `start_position`.
    """
    positions = np.argwhere(floor_mask)
    cell_indices = np.cumsum(floor_mask).reshape(floor_mask.shape) - 1
    facing_positions = tuple((positions[:, None] + HEADINGS).transpose(2, 0, 1))
    cells, headings = np.indices((len(positions), len(HEADINGS)))
    forward_cells = np.where(floor_mask[facing_positions], cell_indices[facing_positions], cells)
    after_forward = 4 * forward_cells + headings
    after_left = 4 * cells + (headings - 1) % 4
    after_right = 4 * cells + (headings + 1) % 4
    next_state = np.stack([after_forward, after_left, after_right], axis=-1).reshape(-1, 3)

    graph = coo_array((np.ones(cells.size), (cells.ravel(), forward_cells.ravel()))).tocsr()
    distances = shortest_path(graph, unweighted=True, indices=cell_indices[start_position])
    goal_cell = distances.argsort(kind="stable")[round(goal_quantile * (len(positions) - 1))]
    is_terminal = cells.ravel() == goal_cell

    image = _render_floor(floor_mask, rng)
    image[tuple(positions[goal_cell])] = GOAL_COLOR
    padded = np.pad(image, ((VIEW_RADIUS, VIEW_RADIUS), (VIEW_RADIUS, VIEW_RADIUS), (0, 0)), "edge")
    windows = sliding_window_view(padded, (2 * VIEW_RADIUS + 1,) * 2, (0, 1))
    crops = windows[floor_mask].transpose(0, 2, 3, 1)
    observations = np.stack([np.rot90(crops, heading, (1, 2)) for heading in range(4)], axis=1)
    return TabularMDP(
        next_state=next_state,
        rewards=is_terminal[next_state].astype(float),
        is_terminal=is_terminal,
        observations=observations.reshape(-1, *observations.shape[2:]),
        cell_ids=np.flatnonzero(floor_mask).repeat(len(HEADINGS)),
        floor_mask=floor_mask,
        initial_state=4 * int(cell_indices[start_position]),
        max_episode_steps=250,
    )


def _render_floor(floor_mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return an RGB image in which each room has a random color, with noise for each cell."""
    rows, columns = np.indices(floor_mask.shape) // ROOM_STRIDE
    colors = rng.integers(110, 215, (rows.max() + 1, columns.max() + 1, 3))[rows, columns]
    noisy_colors = colors + rng.integers(-25, 26, colors.shape)
    return np.where(floor_mask[..., None], noisy_colors, WALL_COLOR).astype(np.uint8)
