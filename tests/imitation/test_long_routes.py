"""What long routes need of robustification: shared visits, timed rooms, dark rooms and an end."""

import numpy as np
import pytest

from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH
from longplay.envs.interfaces import StepResult
from longplay.imitation import rewards
from longplay.imitation.observations.grids import PlayfieldMasks
from longplay.imitation.observations.route import RouteObservationBuilder
from longplay.imitation.route.geometry import EXIT_DOWN, EXIT_RIGHT, PLAYFIELD_HEIGHT, PLAYFIELD_TOP
from longplay.imitation.route.prototypes import describe_visit, select_prototypes
from longplay.imitation.route.segments import split_into_segments
from longplay.imitation.route.trajectory_visits import PlayerDetections, TrajectoryVisit
from longplay.imitation.route_starts import FailureWeightedSampler
from longplay.imitation.trackers.route import PROGRESS_TIMEOUT_STEPS, RouteTracker
from longplay.rl.interfaces import Transition, reset_agent_state, step_agent_state
from tests.support.routes import PLAYER_COLOR, make_route

WALK = [(x, 40) for x in range(4, 160, 4)]
LADDER = [(80, y) for y in range(8, 136, 4)]


def draw_frame(player=None, item=None):
    frame = np.zeros((SCREEN_HEIGHT, SCREEN_WIDTH), np.uint8)
    for position, color in ((player, PLAYER_COLOR), (item, 9)):
        if position:
            frame[PLAYFIELD_TOP + position[1], position[0]] = color
    return frame


def track_frames(route, frames, score_steps=(), death_steps=(), **tracker_options):
    """Return the transition to each frame after the first."""
    builder = RouteObservationBuilder(route, 8)
    tracker = RouteTracker(route, **tracker_options)
    state = reset_agent_state(builder, tracker, frames[0][None])
    transitions = []
    for step, frame in enumerate(frames[1:]):
        outcome = 1000 * (step in score_steps), step in death_steps, False
        result = StepResult(frame[None], *(np.array([value]) for value in outcome))
        state, progress = step_agent_state(builder, tracker, state, np.zeros(1, int), result)
        transitions.append(Transition(result, progress, state.observations))
    return transitions


def compute_rewards(transitions):
    return [rewards.RouteReward()(transition)[0] for transition in transitions]


def describe_room(path, floor_color=4, has_hole=False, has_enemy=False):
    background = np.zeros((PLAYFIELD_HEIGHT, SCREEN_WIDTH), np.uint8)
    background[60:80] = floor_color
    background[60:80, 70:90] *= not has_hole
    playfields = [background.copy() for _ in path]
    for step, playfield in enumerate(playfields):
        playfield[48:58, 150 - step : 158 - step] = has_enemy
    indices = np.arange(len(path))
    detections = PlayerDetections(playfields, np.array(path), indices, [], indices < 0)
    visit = TrajectoryVisit(indices, background, background >= 0, EXIT_RIGHT)
    return describe_visit(detections, visit, indices, 0 * indices, is_timed=False)


def test_visits_share_shortest_path_only_if_they_match():
    visits = [
        describe_room([*WALK[:20], (80, 30), (82, 34), *WALK[20:]]),
        describe_room(WALK, floor_color=6),
        describe_room(WALK, has_hole=True),
        describe_room(WALK, has_enemy=True),
        describe_room(WALK[10:]),
        describe_room(WALK),
    ]
    is_shareable = np.arange(len(visits)) < 5
    assert select_prototypes(visits, is_shareable).tolist() == [1, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("is_shared", [True, False])
def test_repeated_visit_has_observations_and_failure_rates_of_its_prototype(is_shared):
    prototypes = [0, 1, 1, 3] if is_shared else range(4)
    route = make_route([WALK] * 4, exit_directions=[EXIT_RIGHT] * 4, prototype_visits=prototypes)
    transitions = track_frames(route, list(map(draw_frame, WALK * 4)))
    first, second = (transitions[len(WALK) * visit + 30].observations for visit in (1, 2))
    assert np.allclose(first, second, atol=1e-2) == is_shared

    segments = split_into_segments(route)
    sampler = FailureWeightedSampler(1, segments, [], seed=0)
    statistics = np.zeros_like(sampler.statistics)
    statistics[sampler.PASSES] = 100
    statistics[sampler.FAILURES, segments.group_indices[4]] = 100
    sampler.update_distribution(statistics)
    assert np.flatnonzero(sampler.get_metrics() > 0.4).tolist() == ([4, 7] if is_shared else [4])


def test_tracker_follows_ladder_between_identical_dark_rooms():
    route = make_route([LADDER] * 3, exit_directions=[EXIT_DOWN, EXIT_DOWN, 0])
    path = [*LADDER, *LADDER[:5], *LADDER[3::-1], LADDER[-1]]
    transitions = track_frames(route, list(map(draw_frame, path)))
    indices = [transition.progress.index[0] for transition in transitions]
    assert indices[len(LADDER) + 3] == len(LADDER) + 4
    assert indices[-1] == len(LADDER) - 1
    assert not any(transition.progress.is_failure for transition in transitions)


@pytest.mark.parametrize(("respawn_x", "expected_visit"), [(4, 1), (140, 1), (152, 0)])
def test_tracker_detects_exit_between_respawn_and_next_frame(respawn_x, expected_visit):
    route = make_route([WALK] * 3, exit_directions=[EXIT_RIGHT] * 3)
    path = [*WALK, *WALK[:20], *[None] * 9, (respawn_x, 40)]
    index = track_frames(route, list(map(draw_frame, path)))[-1].progress.index[0]
    assert route.visit_indices[index] == expected_visit


@pytest.mark.parametrize("final_positions", [[(140, 60), (140, 80)], [(136, 50), (137, 50)] * 5])
def test_respawn_after_death_near_exit_is_no_exit(final_positions):
    route = make_route([WALK] * 2, exit_directions=[EXIT_RIGHT] * 2)
    path = [*WALK[:34], *final_positions, (4, 40)]
    assert track_frames(route, list(map(draw_frame, path)))[-1].progress.index[0] == 0


@pytest.mark.parametrize("item_x", [20, 140])
def test_timed_visit_rewards_approaching_and_collecting_item(item_x):
    route = make_route([[(80, 40)], WALK], is_timed=[True, False], exit_directions=[EXIT_RIGHT, 0])
    frames = [draw_frame((x, 40), (item_x, 20)) for x in (80, 84, 88)]
    expected = rewards.WAYPOINT_REWARD * np.sign(item_x - 80)
    actual = compute_rewards(track_frames(route, frames, score_steps=[1]))
    assert actual == pytest.approx([expected, expected + rewards.PICKUP_REWARD])


@pytest.mark.parametrize(("is_same_level", "expected_visit"), [(True, 1), (False, 3)])
def test_last_lap_repeats_only_if_next_level_is_identical(is_same_level, expected_visit):
    bonus = [(4, 40)]
    route = make_route(
        [bonus, WALK, bonus, WALK],
        is_timed=[True, False, True, False],
        exit_directions=[0, EXIT_RIGHT, 0, 0],
    )
    route.backgrounds[:, 100:] = np.array([2, 4, 2, 4 if is_same_level else 6])[:, None, None]
    frames = []
    for background, path in zip(route.backgrounds, [bonus, WALK, bonus, WALK[:9]], strict=True):
        for position in path:
            frames.append(draw_frame(position))
            frames[-1][PLAYFIELD_TOP : PLAYFIELD_TOP + PLAYFIELD_HEIGHT] += background
    index = track_frames(route, frames, repeats_last_lap=True)[-1].progress.index[0]
    assert index == route.compute_visit_offsets()[expected_visit] + 8


def test_past_end_rewards_points_and_penalizes_lost_life_but_not_stall():
    path = WALK + WALK[-2:-9:-1] + WALK[-7:] + WALK[-1:] * 2 * PROGRESS_TIMEOUT_STEPS
    transitions = track_frames(
        make_route([WALK]), list(map(draw_frame, path)), score_steps=[60], death_steps=[70]
    )
    actual = np.array(compute_rewards(transitions))
    assert np.count_nonzero(actual > rewards.FINISH_REWARD) == 1
    assert actual[60] == rewards.PICKUP_REWARD
    assert actual[61:].sum() == actual[70] == -rewards.FAILURE_PENALTY


def test_hidden_player_is_one_failure_before_lives_counter_drops():
    frames = list(map(draw_frame, WALK[:9] + [None] * 30))

    def find_failures(**options):
        transitions = track_frames(make_route([WALK]), frames, death_steps=[35], **options)
        return [step for step, item in enumerate(transitions) if item.progress.is_failure]

    assert find_failures(max_hidden_steps=3) == [11]
    assert find_failures() == [35]


def test_grid_coverage_equals_pixel_counts():
    rng = np.random.default_rng(0)
    grids = PlayfieldMasks(2)
    grids.masks[:] = rng.random(grids.masks.shape) < np.array([0.3, 1])[:, None, None]
    expected = grids.masks.reshape(2, 12, 12, 20, 8).sum(axis=(2, 4)).reshape(2, -1)
    assert 24 * grids.compute_global_coverage(2) ** 2 == pytest.approx(expected, abs=1e-3)
    for x, y in ((0, 0), (77, 40), (159, 143)):
        window = np.pad(grids.masks[0], 60)[y + 45 : y + 93, x + 22 : x + 102]
        expected = window.reshape(8, 6, 20, 4).sum(axis=(1, 3)).ravel()
        actual = grids.compute_local_coverage(np.array([0]), np.array([(x, y)]))[0]
        assert 24 * actual**2 == pytest.approx(expected, abs=1e-3)
