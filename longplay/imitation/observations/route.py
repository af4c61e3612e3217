"""Observations relative to a route. They depend only on the frames and the last actions."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, linear

from longplay.common.devices import supports_bf16
from longplay.envs.frames import SCREEN_WIDTH, read_palette_indices
from longplay.imitation.observations.grids import (
    GLOBAL_CELL_COUNT,
    LOCAL_CELL_COUNT,
    PlayfieldMasks,
)
from longplay.imitation.route.geometry import (
    PLAYFIELD_BOTTOM,
    PLAYFIELD_HEIGHT,
    PLAYFIELD_TOP,
    find_structures,
    get_exit_dx,
)
from longplay.imitation.route.trajectory_route import TrajectoryRoute
from longplay.rl.interfaces import BuilderInputs, EpisodeState, ObservationBuilder

FOREGROUND_EMA_RATE = 0.12  # The average shows how long ago a gate closed or a pit opened.
LOOKAHEAD_WAYPOINTS = np.array([0, 1, 2, 4, 8, 14])
MAX_OFFSET_PX = 12
MAX_VELOCITY_PX = 8
STATUS_COUNT = 8  # Hidden, off the route by each of 3 exits, or on it toward each of 3 exits.
LOCATION_HASH_SIZE = 4093

LOCAL_EMBEDDING_SIZE = 64
DENSE_INPUT_SCALE = 4.0
EMBEDDING_SCALE = 4.0  # Each vector is rarely used, so each update must move it more.

ROUTE_BUILDER_STATE = np.dtype(
    [
        ("position", int, 2),
        ("visit_index", int),
        ("action", int),
        ("local_foreground", np.float32, LOCAL_CELL_COUNT),
        ("foreground_ema", np.float32, LOCAL_CELL_COUNT + GLOBAL_CELL_COUNT),
    ]
)


class RouteObservationBuilder(ObservationBuilder):
    """The foreground and its motion, the local background, and offsets to the next waypoints.

    An observation ends in categorical features, which `RouteEncoder` embeds. It reads the state of
    a `RouteTracker`.
    """

    def __init__(self, route: TrajectoryRoute, num_actions: int) -> None:
        self.route = route
        self.frame_reader = read_palette_indices
        self._structures = PlayfieldMasks(len(route.backgrounds))
        self._structures.masks[:] = list(map(find_structures, route.backgrounds))
        self._foreground = PlayfieldMasks(1)  # Reused in every step, since allocating it is slow.
        self._exit_dxs = get_exit_dx(route.exit_directions)
        self._waypoint_ids = route.compute_waypoint_ids()
        # The numbers of categories, in the order of _compute_categories.
        self.shared_category_sizes = [
            *[num_actions] * 2,
            *[num_actions + 1] * 3,
            SCREEN_WIDTH // 2,
            PLAYFIELD_HEIGHT // 2,
            *[2 * MAX_OFFSET_PX + 1] * 2,
            *[2 * MAX_VELOCITY_PX + 1] * 2,
            STATUS_COUNT,
        ]
        id_count = int(self._waypoint_ids.max()) + 1
        self.local_category_sizes = [id_count // 2 + 1, id_count // 8 + 1, LOCATION_HASH_SIZE]
        dense_size = 4 * LOCAL_CELL_COUNT + 2 * GLOBAL_CELL_COUNT + 2 * len(LOOKAHEAD_WAYPOINTS)
        self.size = dense_size + len(self.shared_category_sizes) + len(self.local_category_sizes)

    def make_encoder(self, observation_size: int, hidden_size: int) -> nn.Module:
        return RouteEncoder(
            observation_size, hidden_size, self.shared_category_sizes, self.local_category_sizes
        )

    def reset(self, inputs: BuilderInputs) -> EpisodeState:
        features, _, tracker_state = inputs
        state = np.zeros(len(tracker_state), ROUTE_BUILDER_STATE)
        state["position"] = tracker_state["position"]
        state["visit_index"] = tracker_state["visit_index"]
        state["foreground_ema"] = self._compute_foreground(features.frames, tracker_state)
        state["local_foreground"] = state["foreground_ema"][:, :LOCAL_CELL_COUNT]
        return state

    def step(self, state: EpisodeState, inputs: BuilderInputs) -> tuple[EpisodeState, np.ndarray]:
        features, actions, tracker_state = inputs
        visits = tracker_state["visit_index"]
        foreground = self._compute_foreground(features.frames, tracker_state)
        local_foreground = foreground[:, :LOCAL_CELL_COUNT]
        # A room change invalidates the foreground history.
        is_same_room = (visits == state["visit_index"])[:, None]
        ema_deltas = is_same_room * (foreground - state["foreground_ema"])
        local_motion = is_same_room * (local_foreground - state["local_foreground"])
        background = self._structures.compute_local_coverage(visits, tracker_state["position"])
        offsets = self._compute_waypoint_offsets(tracker_state)
        parts = [
            foreground,
            ema_deltas,
            local_motion,
            0.5 * background,
            2 * np.tanh(offsets.reshape(len(offsets), -1) / 16),
            self._compute_categories(state, actions, tracker_state, offsets[:, 0]),
        ]

        next_state = np.empty_like(state)
        next_state["position"] = tracker_state["position"]
        next_state["visit_index"] = visits
        next_state["action"] = actions
        next_state["local_foreground"] = local_foreground
        next_state["foreground_ema"] = foreground - (1 - FOREGROUND_EMA_RATE) * ema_deltas
        return next_state, np.concatenate(parts, axis=1, dtype=np.float32)

    def _compute_foreground(self, frames: np.ndarray, tracker_state: EpisodeState) -> np.ndarray:
        """Return how much of each local and global cell differs from the room's background."""
        count = len(frames)
        if len(self._foreground.masks) < count:
            self._foreground = PlayfieldMasks(count)
        masks = self._foreground.masks[:count]
        playfields = frames[:, PLAYFIELD_TOP:PLAYFIELD_BOTTOM]
        for playfield, visit, mask in zip(
            playfields, tracker_state["visit_index"], masks, strict=True
        ):
            np.not_equal(playfield, self.route.backgrounds[visit], out=mask)
        masks[tracker_state["off_route_room_count"] > 0] = False
        local = self._foreground.compute_local_coverage(np.arange(count), tracker_state["position"])
        return np.hstack([local, self._foreground.compute_global_coverage(count)])

    def _compute_waypoint_offsets(self, tracker_state: EpisodeState) -> np.ndarray:
        """Return x and y from the player to each lookahead waypoint, or 0 off the route."""
        route = self.route
        visits = tracker_state["visit_index"][:, None]
        waypoints = self._get_next_waypoints(tracker_state, LOOKAHEAD_WAYPOINTS)
        offsets = route.positions[waypoints] - tracker_state["position"][:, None]
        # The waypoints of the next room lie beyond the edge of this one.
        is_in_next_room = route.visit_indices[waypoints] > visits
        offsets[..., 0] += is_in_next_room * (SCREEN_WIDTH - 10) * self._exit_dxs[visits]
        is_timed = route.is_timed[visits[:, 0]]
        offsets[is_timed] = (tracker_state["target"] - tracker_state["position"])[is_timed, None]
        return offsets * (tracker_state["off_route_room_count"] == 0)[:, None, None]

    def _get_next_waypoints(self, tracker_state: EpisodeState, lookahead: np.ndarray) -> np.ndarray:
        return np.minimum(tracker_state["waypoint_index"][:, None] + lookahead, len(self.route) - 1)

    def _compute_categories(
        self,
        state: EpisodeState,
        actions: np.ndarray,
        tracker_state: EpisodeState,
        offsets: np.ndarray,
    ) -> np.ndarray:
        visits = tracker_state["visit_index"]
        x, y = tracker_state["position"].T
        is_off_route = tracker_state["off_route_room_count"] > 0
        next_waypoints = self._get_next_waypoints(tracker_state, np.arange(3))
        demonstrated_actions = (self.route.actions[next_waypoints] + 1) * ~is_off_route[:, None]
        velocities = tracker_state["position"] - state["position"]
        status = np.where(tracker_state["hidden_steps"], 1, 6 + self._exit_dxs[visits])
        status = np.where(
            is_off_route, 3 + get_exit_dx(tracker_state["off_route_direction"]), status
        )
        prototypes = self.route.prototype_visits[visits]
        location = (2 * prototypes + is_off_route) * 400 + x // 8 * 18 + y // 12
        waypoint_ids = self._waypoint_ids[tracker_state["waypoint_index"]]
        return np.column_stack(
            [
                actions,
                state["action"],
                demonstrated_actions,
                x // 2,
                y // 2,
                offsets.clip(-MAX_OFFSET_PX, MAX_OFFSET_PX) + MAX_OFFSET_PX,
                velocities.clip(-MAX_VELOCITY_PX, MAX_VELOCITY_PX) + MAX_VELOCITY_PX,
                status,
                waypoint_ids // 2,
                waypoint_ids // 8,
                location % LOCATION_HASH_SIZE,
            ]
        )


class CategoricalEmbedding(nn.Module):
    """The sum of one learned vector for each categorical feature."""

    offsets: Tensor

    def __init__(self, category_sizes: Sequence[int], embedding_size: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.zeros(sum(category_sizes), embedding_size))
        offsets = torch.tensor([0, *accumulate(category_sizes)][:-1])
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, categories: Tensor) -> Tensor:
        indices = categories.long() + self.offsets
        return EMBEDDING_SCALE * embedding_bag(indices, self.vectors, mode="sum")


class RouteEncoder(nn.Module):
    """Shared categories mean the same along the whole route. Local ones identify a part of it.

    Local embeddings start at zero, so behavior is shared until some location needs its own.
    """

    def __init__(
        self,
        observation_size: int,
        hidden_size: int,
        shared_sizes: Sequence[int],
        local_sizes: Sequence[int],
    ) -> None:
        super().__init__()
        dense_size = observation_size - len(shared_sizes) - len(local_sizes)
        self.split_sizes = [dense_size, len(shared_sizes), len(local_sizes)]
        self.dense_projection = nn.Linear(dense_size, hidden_size)
        self.shared_embedding = CategoricalEmbedding(shared_sizes, hidden_size)
        self.local_embedding = nn.Sequential(
            CategoricalEmbedding(local_sizes, LOCAL_EMBEDDING_SIZE),
            nn.Linear(LOCAL_EMBEDDING_SIZE, hidden_size),
        )
        self.hidden_layers = nn.Sequential(
            nn.LayerNorm(hidden_size), nn.ReLU(), nn.Linear(hidden_size, hidden_size), nn.ReLU()
        )

    def forward(self, observations: Tensor) -> Tensor:
        dense, shared, local = observations.split(self.split_sizes, dim=1)
        uses_bf16 = torch.is_grad_enabled() and supports_bf16(observations.device)
        with torch.autocast(observations.device.type, torch.bfloat16, enabled=uses_bf16):
            # The product is scaled, because it is smaller than `dense`.
            projection = self.dense_projection
            projected = projection.bias.add(
                linear(dense, projection.weight), alpha=DENSE_INPUT_SCALE
            )
            hidden = projected + self.shared_embedding(shared) + self.local_embedding(local)
            return self.hidden_layers(hidden).float()
