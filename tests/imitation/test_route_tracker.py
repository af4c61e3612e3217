"""The route tracker and its reward, in the emulator."""

import numpy as np
import pytest

from longplay.envs.emulator import DOWN, LEFT, NOOP, RIGHT, Emulator
from longplay.envs.frames import read_palette_indices
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG
from longplay.envs.interfaces import StepResult
from longplay.envs.trajectory import make_trajectory
from longplay.imitation.demonstration_tasks import replay_demonstration
from longplay.imitation.failure_points import find_route_failure_point
from longplay.imitation.observations.route import RouteObservationBuilder
from longplay.imitation.rewards import FAILURE_PENALTY, WAYPOINT_REWARD, RouteReward
from longplay.imitation.route.from_trajectory import extract_trajectory_route
from longplay.imitation.route.geometry import EXIT_RIGHT
from longplay.imitation.route.segments import split_into_segments
from longplay.imitation.route_starts import DemonstrationState, FailureWeightedSampler
from longplay.imitation.settings import ROUTE_PPO
from longplay.imitation.trackers.route import PROGRESS_TIMEOUT_STEPS, RouteTracker
from longplay.rl.interfaces import FrameFeatures, Transition
from tests.support.data import GAME


def replay_snapshots(trajectory, route):
    builder, tracker = RouteObservationBuilder(route, 8), RouteTracker(route)
    return replay_demonstration(trajectory, builder, tracker, DEFAULT_EMULATOR_CONFIG)[1]


@pytest.fixture(scope="module")
def route(sample_trajectory):
    return extract_trajectory_route(sample_trajectory)


@pytest.fixture(scope="module")
def snapshots(sample_trajectory, route):
    return replay_snapshots(sample_trajectory, route)


@pytest.fixture(scope="module")
def states(snapshots):
    return np.array([snapshot.tracker_state for snapshot in snapshots])


def track_actions(route, snapshot, actions):
    """Return the transitions and the tracker states of `actions`, from `snapshot` on."""
    emulator, tracker = Emulator(GAME), RouteTracker(route)
    emulator.restore_state(snapshot.env_state[0])
    state, transitions, states = np.array([snapshot.tracker_state]), [], []
    for action in actions:
        previous_lives = emulator.get_lives()
        score_deltas = np.array([emulator.repeat_action(action)])
        life_lost = np.array([emulator.get_lives() < previous_lives])
        frames = read_palette_indices(emulator)[None]
        result = StepResult(frames, score_deltas, life_lost, np.array([False]))
        state, progress = tracker.step(state, FrameFeatures(frames), result)
        transitions.append(Transition(result, progress, None))
        states.append(state[0])
    return transitions, np.array(states)


def test_tracker_follows_demonstration_to_its_end(route, states, sample_trajectory):
    final_state = states[-1]
    assert final_state["waypoint_index"] >= len(route) - 2
    assert final_state["passed_pickups"] == len(route.pickup_waypoints)
    assert final_state["missed_pickups"] == 0
    assert final_state["score"] == sample_trajectory.score


def test_respawn_keeps_pickup_and_resumes_after_it(route, snapshots, states):
    # On the ladder below the key, on the way back. Jumping off it is fatal.
    step = np.flatnonzero((states["passed_pickups"] == 1) & (states["position"][:, 1] > 85))[0]
    transitions, states = track_actions(route, snapshots[step], [DOWN] * 12 + [RIGHT] * 60)
    death_step = [transition.result.life_lost[0] for transition in transitions].index(True)
    assert RouteReward()(transitions[death_step])[0] == -FAILURE_PENALTY
    respawned = next(state for state in states[death_step:] if state["position"][1] < 40)
    assert respawned[["visit_index", "passed_pickups", "off_route_room_count"]].item() == (0, 1, 0)
    assert route.pickup_waypoints[0] < respawned["waypoint_index"] < route.pickup_waypoints[1]


def test_returning_to_previous_room_reverses_reward(route, snapshots, states):
    step = np.flatnonzero(states["visit_index"] == 1)[1]
    backward, forward = (LEFT, RIGHT) if route.exit_directions[0] == EXIT_RIGHT else (RIGHT, LEFT)
    transitions, states = track_actions(route, snapshots[step], [backward] * 6 + [forward] * 6)
    assert states["visit_index"][[5, -1]].tolist() == [0, 1]
    rewards = [RouteReward()(transition)[0] for transition in transitions]
    assert sum(rewards[:6]) < -3 * WAYPOINT_REWARD
    assert sum(rewards) == pytest.approx(0, abs=1.5 * WAYPOINT_REWARD)


def test_tracker_detects_leaving_and_rejoining_route():
    def make_pitfall_trajectory(actions):
        return make_trajectory("pitfall", [NOOP] * 3 + actions, 0, frames_per_action=4)

    route = extract_trajectory_route(make_pitfall_trajectory([RIGHT] * 22))
    snapshots = replay_snapshots(make_pitfall_trajectory([LEFT] * 10 + [RIGHT] * 14), route)
    distances = [snapshot.tracker_state["off_route_room_count"] for snapshot in snapshots]
    assert (distances[0], max(distances), distances[-1]) == (0, 1, 0)


def test_standing_still_ends_episode_and_costs_as_much_as_a_life(route, snapshots):
    sampler = FailureWeightedSampler(
        1, split_into_segments(route), [DemonstrationState(0, snapshots[0])], seed=0
    )
    sampler.sample_start_state(0, None)
    transitions, states = track_actions(route, snapshots[0], [NOOP] * 200)
    final_step = next(
        step for step, item in enumerate(transitions) if any(sampler.record_step(item, None))
    )
    assert states["steps_since_progress"][final_step] >= PROGRESS_TIMEOUT_STEPS - 1
    reward = RouteReward()(transitions[final_step])[0]
    discounted_reward = reward * ROUTE_PPO.discount**PROGRESS_TIMEOUT_STEPS
    assert discounted_reward == pytest.approx(-FAILURE_PENALTY, abs=0.01)
    assert sampler.pop_statistics()[:, 0].tolist() == [0, 1]


def test_failure_point_is_stalled_only_if_failures_persist(route, sample_trajectory):
    def find_point(*failure_rates):
        return find_route_failure_point(sample_trajectory, route, dict(enumerate(failure_rates)))

    segments = split_into_segments(route)
    failure_rates = np.zeros(len(segments.first_waypoints))
    failure_rates[[3, 7]] = 0.9, 1
    point = find_point(failure_rates, failure_rates)
    assert point.is_stalled
    assert point.frame_index in route.frame_indices[segments.segment_indices == 3]
    assert point.description.startswith("Stalled at 0:")
    assert point.draw_preview().shape[1] > 6 * 320
    assert not find_point(failure_rates, failure_rates / 3).is_stalled
    untrained_rates = FailureWeightedSampler(1, segments, [], seed=0).get_metrics()
    assert "too few attempts" in find_point(untrained_rates).description
