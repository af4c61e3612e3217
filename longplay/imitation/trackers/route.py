"""Tracks the player's room and waypoint along a trajectory's route, from palette frames alone."""

import numpy as np

from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.interfaces import StepResult
from longplay.imitation.route.geometry import (
    EXIT_LEFT,
    EXIT_OTHER,
    EXIT_RIGHT,
    MAX_HIDDEN_STEPS,
    PLAYFIELD_BOTTOM,
    PLAYFIELD_TOP,
    get_exit_dx,
    get_sprite_box,
)
from longplay.imitation.route.trajectory_route import LARGE_SCORE_LOSS, TrajectoryRoute
from longplay.imitation.trackers.player import PLAYER_FIELDS, update_player
from longplay.rl.interfaces import EpisodeState, FrameFeatures, Progress, ProgressTracker
from longplay.video.score_ocr import read_palette_scores

ROUTE_TRACKER_STATE = np.dtype(
    [
        *PLAYER_FIELDS,
        ("visit_index", int),
        ("waypoint_index", int),
        ("off_route_room_count", int),  # Between the player and the room of visit_index.
        ("off_route_direction", int),  # The exit by which the player left that room.
        ("score", int),
        ("passed_pickups", int),
        ("missed_pickups", int),  # Of passed_pickups.
        ("furthest_index", int),
        ("steps_since_progress", int),
        ("target", int, 2),  # In a timed visit, the position of the nearest object.
    ]
)

SAMPLE_PIXEL_COUNT = 192
MIN_ROOM_MATCH = 0.9  # The fraction of a room's static pixels that must equal its background.
MIN_DISCRIMINATIVE_MATCH = 0.75

# The costs of matching a waypoint, relative to one pixel of horizontal distance.
VERTICAL_PIXEL_COST = 0.7
SKIPPED_WAYPOINT_COST = 0.25
BEFORE_LAST_PICKUP_COST = 20

# Distances in waypoints.
PICKUP_RANGE = 32
PICKUP_OVERSHOOT = 6
MAX_WAYPOINT_JUMP = 24
FINISH_TOLERANCE = 2

PICKUP_TIMEOUT_STEPS = 250  # A lost life can remove a pickup, such as an enemy to be killed.
PROGRESS_TIMEOUT_STEPS = 80  # In addition to the steps that the demonstration waited there.


class RouteTracker(ProgressTracker):
    """The index is the waypoint. The state depends on frames alone, so a policy may observe it.

    A player who is hidden for over `max_hidden_steps` has lost a life. Pitfall! counts it two
    seconds later, which would delay the penalty and waste those steps. With `repeats_last_lap`,
    the end of a level that repeats leads back to its start, so the route has no end.
    """

    def __init__(
        self,
        route: TrajectoryRoute,
        max_hidden_steps: float = np.inf,
        repeats_last_lap: bool = False,
    ) -> None:
        self._lap = route.find_last_lap() if repeats_last_lap else range(0)
        self.route = route
        self.max_hidden_steps = max_hidden_steps
        visit_count = len(route.exit_directions)
        self._first_waypoints = route.compute_visit_offsets()
        self._xs, self._ys = np.ascontiguousarray(route.positions.T)
        # A last pickup beyond the route, so that there is always a next one.
        self._pickup_waypoints = np.append(route.pickup_waypoints, len(route) + PICKUP_RANGE + 1)
        self._pickup_scores = np.append(route.pickup_scores, 0)

        is_vertical = route.exit_directions != get_exit_dx(route.exit_directions)
        self._has_vertical_exit = is_vertical | np.roll(is_vertical, 1)

        rng = np.random.default_rng(0)
        self._backgrounds = route.backgrounds.reshape(visit_count, -1)
        is_static = route.static_masks.reshape(self._backgrounds.shape)
        self._static_pixels = np.stack([_sample_pixels(mask, rng) for mask in is_static])
        # The pixels that distinguish each room from the next, however similar they are.
        differs = is_static[:-1] & is_static[1:] & (self._backgrounds[:-1] != self._backgrounds[1:])
        self._discriminative_pixels = np.stack(
            [*(_sample_pixels(mask, rng) for mask in differs), self._static_pixels[-1]]
        )

        wait_steps = np.diff(route.frame_indices // FRAMES_PER_STEP, append=0).clip(min=0)
        nearby_waits = [np.roll(wait_steps, shift) for shift in range(-3, 4)]
        self._timeout_steps = PROGRESS_TIMEOUT_STEPS + np.max(nearby_waits, axis=0)

    def reset(self, features: FrameFeatures) -> EpisodeState:
        state = np.zeros(len(features.frames), ROUTE_TRACKER_STATE)
        state["position"] = self.route.positions[0]
        state["score"] = self._read_scores(features.frames)
        # The nearest waypoint depends on the previous one, so it converges in a second pass.
        for _ in range(2):
            self._update_state(state, features.frames)
        return state

    def step(
        self, state: EpisodeState, features: FrameFeatures, result: StepResult
    ) -> tuple[EpisodeState, Progress]:
        next_state = state.copy()
        self._update_state(next_state, features.frames)
        return next_state, self._compute_progress(state, next_state, result)

    def _compute_progress(
        self, previous: EpisodeState, state: EpisodeState, result: StepResult
    ) -> Progress:
        indices = state["waypoint_index"].copy()
        index_deltas = indices - previous["waypoint_index"]
        remaining_waypoints = len(self.route) - 1 - indices
        is_avoidable = ~self.route.is_near_penalty[previous["waypoint_index"]]
        # The screen never shows the score that wins the game.
        has_won = result.terminated & (result.score_deltas > 0)
        was_finished, is_finished = (
            (item["passed_pickups"] >= len(self.route.pickup_waypoints))
            & (len(self.route) - 1 - item["furthest_index"] <= FINISH_TOLERANCE)
            for item in (previous, state)
        )
        timeout_steps = self._timeout_steps[state["furthest_index"]]
        is_stalled = (state["steps_since_progress"] + 1) % timeout_steps == 0
        target_distances = [
            np.abs(previous["target"][:, 0] - item["position"][:, 0]) for item in (previous, state)
        ]
        is_timed = self.route.is_timed[previous["visit_index"]] & (index_deltas == 0)
        was_dead = previous["hidden_steps"] > MAX_HIDDEN_STEPS
        has_died = result.life_lost | (state["hidden_steps"] > self.max_hidden_steps)
        has_died &= previous["hidden_steps"] <= self.max_hidden_steps
        return Progress(
            index=indices,
            index_delta=index_deltas,
            previous_furthest_index=previous["furthest_index"],
            confirmed_index=indices,
            is_finished=(has_won & (remaining_waypoints < MAX_WAYPOINT_JUMP))
            | (is_finished & ~was_finished),
            is_off_route=(has_died & is_avoidable)
            | result.terminated
            | (state["off_route_room_count"] > previous["off_route_room_count"])
            | (index_deltas < -MAX_WAYPOINT_JUMP),
            is_stalled=is_stalled,
            is_unrecoverable=(state["missed_pickups"] > previous["missed_pickups"])
            | ((result.score_deltas <= LARGE_SCORE_LOSS) & is_avoidable),
            is_respawning=was_dead & ~has_died & ~is_stalled,
            is_timed=is_timed,
            is_past_end=was_finished,
            approach_px=np.subtract(*target_distances) * is_timed,
        )

    def _update_state(self, state: EpisodeState, frames: np.ndarray) -> None:
        playfields = frames[:, PLAYFIELD_TOP:PLAYFIELD_BOTTOM].reshape(len(frames), -1).copy()
        may_wrap = self._has_vertical_exit[state["visit_index"]]
        player_color = int(self.route.player_color[0])
        is_visible, has_respawned, exits = update_player(state, playfields, player_color, may_wrap)
        self._count_pickups(state, self._read_scores(frames))

        visits = state["visit_index"]
        may_change_room = (
            (exits != EXIT_OTHER)
            | (state["off_route_room_count"] > 0)
            | (self._match_pixels(playfields, visits, self._static_pixels[visits]) < MIN_ROOM_MATCH)
            | self._detect_arrivals(playfields, visits, visits + 1)
            | self._detect_arrivals(playfields, visits, visits - 1)
        )
        for env_index in np.flatnonzero(is_visible & may_change_room).tolist():
            row = state[env_index]
            previous_visit = row["visit_index"]
            self._update_room(row, playfields[env_index, None], int(exits[env_index]))
            if row["visit_index"] != previous_visit:
                row["entry_direction"] = exits[env_index]

        is_on_route = is_visible & (state["off_route_room_count"] == 0)
        indices = np.where(is_on_route, self._find_waypoints(state), state["waypoint_index"])
        resets_timeout = (
            (indices > state["furthest_index"])
            | (indices < state["waypoint_index"] - MAX_WAYPOINT_JUMP)
            | has_respawned
        )
        state["furthest_index"] = np.where(resets_timeout, indices, state["furthest_index"])
        state["waypoint_index"] = indices
        state["steps_since_progress"] = (state["steps_since_progress"] + 1) * ~resets_timeout
        self._count_missed_pickups(state)
        for env_index in np.flatnonzero(self.route.is_timed[state["visit_index"]]).tolist():
            self._update_target(state[env_index], frames[env_index])

    def _update_target(self, state: np.void, frame: np.ndarray) -> None:
        """Find the nearest foreground pixel outside the player's sprite, if there is one."""
        x, y = state["position"]
        background = self.route.backgrounds[state["visit_index"]]
        foreground = frame[PLAYFIELD_TOP:PLAYFIELD_BOTTOM] != background
        foreground[get_sprite_box((x, y))] = False
        ys, xs = np.divmod(np.flatnonzero(foreground), foreground.shape[1])
        state["target"] = x, y
        if len(xs):
            nearest = np.abs(xs - x).argmin()
            state["target"] = xs[nearest], ys[nearest]

    def _read_scores(self, frames: np.ndarray) -> np.ndarray:
        if not len(self.route.pickup_waypoints):
            return np.zeros(len(frames), int)
        return read_palette_scores(frames, self.route.score_glyphs, *self.route.score_origin)

    def _count_pickups(self, state: EpisodeState, scores: np.ndarray) -> None:
        """Count an increase of over half the next pickup's score, if that pickup is in range."""
        waypoints = self._pickup_waypoints[state["passed_pickups"]]
        is_collected = 2 * (scores - state["score"]) > self._pickup_scores[state["passed_pickups"]]
        is_collected &= waypoints - state["waypoint_index"] < PICKUP_RANGE
        is_collected &= ~self.route.is_timed[state["visit_index"]]
        state["score"] = scores
        state["passed_pickups"] += is_collected
        state["waypoint_index"] = np.maximum(waypoints * is_collected, state["waypoint_index"])

    def _count_missed_pickups(self, state: EpisodeState) -> None:
        distances = self._pickup_waypoints[state["passed_pickups"]] - state["waypoint_index"]
        has_timed_out = state["steps_since_progress"] > PICKUP_TIMEOUT_STEPS
        is_missed = (distances < -PICKUP_OVERSHOOT) | (
            has_timed_out & (distances < PICKUP_OVERSHOOT)
        )
        state["passed_pickups"] += is_missed
        state["missed_pickups"] += is_missed
        state["steps_since_progress"] *= ~is_missed

    def _match_pixels(
        self, playfields: np.ndarray, visits: np.ndarray, pixels: np.ndarray
    ) -> np.ndarray:
        """Return the fraction of each row's `pixels` that equal the background of its visit."""
        size = playfields.shape[1]
        colors = playfields.take(pixels + size * np.arange(len(playfields))[:, None])
        expected_colors = self._backgrounds.take(pixels + size * visits[:, None])
        return np.count_nonzero(colors == expected_colors, axis=1) / SAMPLE_PIXEL_COUNT

    def _detect_arrivals(
        self, playfields: np.ndarray, visits: np.ndarray, adjacent_visits: np.ndarray
    ) -> np.ndarray:
        """Return where the frame shows the adjacent visit, and no horizontal exit leads to it."""
        adjacent_visits = adjacent_visits.clip(0, len(self._backgrounds) - 1)
        earlier_visits = np.minimum(visits, adjacent_visits)
        is_possible = self.route.exit_directions[earlier_visits] == EXIT_OTHER
        is_possible &= adjacent_visits != visits
        if not is_possible.any():
            return is_possible
        pixels = self._discriminative_pixels[earlier_visits]
        matches = self._match_pixels(playfields, adjacent_visits, pixels)
        return is_possible & (matches > MIN_DISCRIMINATIVE_MATCH)

    def _update_room(self, state: np.void, playfield: np.ndarray, exit_direction: int) -> None:
        """Update one environment's visit, or its distance from the route."""
        visit = int(state["visit_index"])

        def matches_room(other_visit: int) -> bool:
            pixels = self._static_pixels[[other_visit]]
            match = self._match_pixels(playfield, np.array([other_visit]), pixels)[0]
            return bool(match >= MIN_ROOM_MATCH)

        def has_entered(other_visit: int) -> bool:
            if not 0 <= other_visit < len(self._backgrounds) or not matches_room(other_visit):
                return False
            route_exit = self.route.exit_directions[min(visit, other_visit)]
            if route_exit == EXIT_OTHER and exit_direction not in (EXIT_LEFT, EXIT_RIGHT):
                visits = np.array([visit]), np.array([other_visit])
                return bool(self._detect_arrivals(playfield, *visits)[0])
            return exit_direction == (other_visit - visit) * route_exit

        if state["off_route_room_count"] and exit_direction:
            if exit_direction == -state["off_route_direction"]:
                state["off_route_room_count"] -= 1
            elif exit_direction == state["off_route_direction"]:
                state["off_route_room_count"] += 1
        if state["off_route_room_count"]:
            # A horizontal exit may lead to an identical room, so only the opposite exit returns.
            if state["off_route_direction"] == EXIT_OTHER and matches_room(visit):
                state["off_route_room_count"] = 0
        elif state["off_route_direction"]:
            state["off_route_direction"] = EXIT_OTHER
        else:
            # A dead end is left by its entrance. The remaining pickups decide the direction.
            next_pickup = self._pickup_waypoints[state["passed_pickups"]]
            direction = 1 if next_pickup >= self._first_waypoints[visit + 1] else -1
            entered_visit = next(filter(has_entered, (visit + direction, visit - direction)), None)
            if self._lap and entered_visit == self._lap.stop:
                first_waypoint = self._first_waypoints[self._lap.start]
                state["visit_index"] = self._lap.start
                state["waypoint_index"] = state["furthest_index"] = first_waypoint
                state["passed_pickups"] = np.searchsorted(self._pickup_waypoints, first_waypoint)
            elif entered_visit is not None:
                state["visit_index"] = entered_visit
            elif exit_direction or not matches_room(visit):
                state["off_route_room_count"] = 1
                state["off_route_direction"] = exit_direction

    def _find_waypoints(self, state: EpisodeState) -> np.ndarray:
        """Return the minimum-cost waypoint of each visit that is not beyond the next pickup."""
        starts = self._first_waypoints[state["visit_index"]]
        stops = self._first_waypoints[state["visit_index"] + 1]
        pickup_counts = state["passed_pickups"]
        next_pickups = self._pickup_waypoints[pickup_counts]
        last_pickups = np.where(pickup_counts > 0, self._pickup_waypoints[pickup_counts - 1], 0)
        stops = np.where(next_pickups > starts, np.minimum(next_pickups, stops), stops)
        offsets = np.arange((stops - starts).max())
        candidates = np.minimum(starts[:, None] + offsets, stops[:, None] - 1)
        costs = (
            np.abs(self._xs[candidates] - state["position"][:, :1])
            + VERTICAL_PIXEL_COST * np.abs(self._ys[candidates] - state["position"][:, 1:])
            + SKIPPED_WAYPOINT_COST * np.abs(candidates - state["waypoint_index"][:, None])
            + BEFORE_LAST_PICKUP_COST * (candidates < last_pickups[:, None])
        )
        return candidates[np.arange(len(candidates)), costs.argmin(axis=1)]


def _sample_pixels(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(np.flatnonzero(mask) if mask.any() else mask.size, SAMPLE_PIXEL_COUNT)
