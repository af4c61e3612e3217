"""Waits, detours and bonus rooms in the guided search, on a synthetic game."""

import struct
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from longplay.common.executors import InProcessPool
from longplay.envs.emulator import LEFT, NOOP, RIGHT
from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH, resize_frame
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.rollout import RolloutContext
from longplay.exploration.go_explore.search import advance_search, create_search
from longplay.imitation.guided_search import search, selection, waits
from longplay.imitation.guided_search.cells import GuidedCells
from longplay.imitation.guided_search.progress import GuidedProgress, apply_score_change
from longplay.imitation.route.from_video import extract_video_route
from longplay.imitation.route.geometry import compute_room_descriptors
from longplay.imitation.route.player import PlayerColorDetector
from longplay.imitation.route.video_events import select_best_episode
from longplay.imitation.route.video_tracking import VideoDetections
from tests.support.data import GAME
from tests.support.routes import PLAYER_COLOR

ROOM_COUNT = 4
START_ROOM = 1
PICKUP_X = 3 * SCREEN_WIDTH + 80
PLAYER_Y = 80
TIMER_STEPS = 1500


class SyntheticEnv:
    """Rooms in a line. The last has a pickup, if `has_pickup(env)` was true on entering it."""

    action_set = (NOOP, RIGHT, LEFT)
    STATE_FIELDS = ("x", "step", "min_x", "is_present", "score")

    def __init__(self, has_pickup, max_x=ROOM_COUNT * SCREEN_WIDTH - 40):
        self.max_x = max_x
        self.has_pickup = has_pickup
        self.ale = SimpleNamespace(getEpisodeFrameNumber=lambda: 4 * self.step)

    def reset(self):
        self.restore_state(struct.pack("5i", START_ROOM * SCREEN_WIDTH + 80, 0, 10**6, 0, 0))

    def repeat_action(self, action):
        self.step += 1
        previous_room = self.x // SCREEN_WIDTH
        self.x += 4 * ((action == RIGHT) - (action == LEFT))
        self.x = min(max(self.x, 40), self.max_x)
        self.min_x = min(self.min_x, self.x)
        if self.x // SCREEN_WIDTH != previous_room:
            self.is_present = self.has_pickup(self)
        reward = 100 * (self.x == PICKUP_X and self.is_present and not self.score)
        self.score += reward
        return reward

    def get_palette_screen(self):
        screen = np.zeros((SCREEN_HEIGHT, SCREEN_WIDTH), np.uint8)
        room, x = divmod(self.x, SCREEN_WIDTH)
        screen[100:190, 10 + 36 * room : 30 + 36 * room] = 200
        screen[PLAYER_Y, x] = PLAYER_COLOR
        return screen

    def get_rgb_screen(self):
        return self.get_palette_screen()[..., None].repeat(3, axis=2)

    def clone_state(self):
        return struct.pack("5i", *(getattr(self, name) for name in self.STATE_FIELDS))

    def restore_state(self, state):
        vars(self).update(zip(self.STATE_FIELDS, struct.unpack("5i", state), strict=True))

    def get_lives(self):
        return 1

    def has_lost_life(self, previous_lives):
        return False

    def read_ram_position(self):
        return bytes(4)


def record_video(env, actions):
    env.reset()
    rows = []
    for action in actions:
        env.repeat_action(action)
        rows.append((env.x, env.score, resize_frame(env.get_rgb_screen())))
    xs, scores, frames = map(np.array, zip(*rows, strict=True))
    descriptors = compute_room_descriptors(frames)
    is_cut = np.diff(xs // SCREEN_WIDTH, prepend=START_ROOM) != 0
    return VideoDetections(
        video_steps=np.arange(len(xs)),
        positions=np.column_stack([xs % SCREEN_WIDTH, np.full(len(xs), PLAYER_Y)]).astype(float),
        room_descriptors=descriptors,
        scene_embeddings=descriptors,
        changed_fractions=0.7 * is_cut,
        lag_2_changed_fractions=0.7 * is_cut,
        scores=scores,
        speed_px=4,
    )


def make_guide(video, keeps_detours=False):
    route = extract_video_route(video, select_best_episode(video.scores, GAME), keeps_detours)
    return GuidedCells(route, PlayerColorDetector(PLAYER_COLOR))


@pytest.fixture
def run_guides(monkeypatch):
    """A function that runs the guided search in a synthetic game, with short timeouts."""
    monkeypatch.setattr(waits, "MIN_STALL_STEPS", 1500)
    monkeypatch.setattr(selection, "DEVIATION_TIMEOUT_STEPS", 3000)
    monkeypatch.setattr(selection, "MISS_TIMEOUT_STEPS", 8000)
    monkeypatch.setattr(
        search,
        "make_verified_trajectory",
        lambda game, actions, score: SimpleNamespace(score=score),
    )

    def run_search(env, plans_waits, config, strategy):
        context = RolloutContext(lambda: env, strategy.cells)
        state = create_search(context, 0, strategy.compute_weights)
        state = replace(state, is_finished=strategy.is_finished)
        state.plan_waits = strategy.plan_waits if plans_waits else None
        for _ in advance_search(state, config.frames, InProcessPool()):
            pass
        assert state.frame_count <= config.frames
        return state

    def run_in_env(env, guides, plans_waits=True, frames=100_000, **options):
        runner = partial(run_search, env, plans_waits)
        return search.run_guided_search(
            GAME, guides, SearchConfig(frames=frames), runner, **options
        )

    return run_in_env


def test_search_waits_outside_room_for_timed_pickup(run_guides):
    env = SyntheticEnv(lambda env: env.step >= TIMER_STEPS)
    guides = [make_guide(record_video(env, [NOOP] * TIMER_STEPS + [RIGHT] * 90))]
    result = run_guides(env, guides)
    assert result.trajectory.score == 100
    assert TIMER_STEPS < len(result.actions) < TIMER_STEPS + 200
    assert run_guides(env, guides, plans_waits=False).trajectory.score == 0


@pytest.mark.parametrize(("needs_detour", "expected_search_count"), [(True, 2), (False, 1)])
def test_detour_is_kept_only_if_route_fails_without_it(
    run_guides, needs_detour, expected_search_count
):
    env = SyntheticEnv(lambda env: env.min_x < SCREEN_WIDTH or not needs_detour)
    video = record_video(env, [LEFT] * 30 + [RIGHT] * 120)
    guides = [make_guide(video), make_guide(video, keeps_detours=True)]
    assert [len(guide.route.visits) for guide in guides] == [3, 5]
    result = run_guides(env, guides, plans_waits=False, frames=200_000)
    assert (result.trajectory.score, len(result.searches)) == (100, expected_search_count)
    assert (result.actions.count(LEFT) > 20) == needs_detour


def test_stall_ends_search_and_is_reported_with_its_time(run_guides):
    guide = make_guide(record_video(SyntheticEnv(lambda env: True), [RIGHT] * 90))
    blocked_env = SyntheticEnv(lambda env: True, max_x=3 * SCREEN_WIDTH - 4)
    result = run_guides(blocked_env, [guide], stops_on_stall=True)
    assert result.search_frame_count < 100_000
    stalled_at_s = result.route_match.to_dict(start_s=60)["stalled_at_s"]
    assert stalled_at_s == pytest.approx(60 + 60 / 15, abs=0.5)
    assert "The search stalled at 1:0" in result.route_match.format_summary(start_s=60)


def test_bonus_room_credits_pickups_anywhere_and_points_of_its_exit():
    video = record_video(SyntheticEnv(lambda env: False), [RIGHT] * 80)
    scores = np.zeros(80, int)
    scores[[24, 30, 36, 42, 48]] = 1000
    scores[59] = 10_000
    route = make_guide(video._replace(scores=scores.cumsum())).route
    assert [visit.has_random_pickups for visit in route.visits] == [False, True, False]

    def apply_scores(*score_deltas):
        progress = GuidedProgress(visit_index=1)
        for score_delta in score_deltas:
            progress = apply_score_change(route, progress, score_delta, (0, 0))
        return progress

    assert apply_scores(*[1000] * 7) == GuidedProgress(1, matched_score=5000, extra_score=2000)
    assert apply_scores(*[1000] * 5, 10_000) == GuidedProgress(1, matched_score=15_000)
    assert apply_scores(1000, 10_000) == GuidedProgress(1, matched_score=15_000, miss_count=1)
