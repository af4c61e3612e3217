"""Agents, with agent.json or with one of the three records that precede it."""

import shutil

import numpy as np
import pytest

from longplay.envs.emulator import Emulator
from longplay.imitation.agents import load_agent
from longplay.imitation.route.trajectory_route import load_route
from longplay.rl.interfaces import ProgressTracker, reset_agent_state
from tests.stored.make_samples import GAME, PREFERRED_ACTION, make_pattern, make_route
from tests.support.commands import get_cli_error
from tests.support.stored import (
    AGENT_NAMES,
    BUNDLE_WITH_DIGESTS,
    CURRENT_SAMPLES,
    HUGE_VALUE,
    check_rejected,
    update_arrays,
    update_json,
)


@pytest.mark.parametrize("name", AGENT_NAMES)
def test_sample_agent_loads_and_acts(sample_directory, name):
    agent = load_agent(sample_directory / name)
    builder = agent.observation_builder
    frames = builder.frame_reader(Emulator(agent.game))[None]
    state = reset_agent_state(builder, agent.tracker or ProgressTracker(), frames)
    actions, _, _ = agent.policy.sample_actions(state.observations, np.array([0.5]))
    assert actions.tolist() == [PREFERRED_ACTION]
    for tensor in agent.policy.encoder.state_dict().values():
        assert np.array_equal(tensor, make_pattern(*tensor.shape))
    assert agent.action_repeat == (3 if name == "curious" else 1)
    assert agent.max_frames_between_rewards == (600 if name.startswith("robust") else 0)


def test_sample_route_loads(sample_directory):
    actual = load_route(sample_directory / "robust-route/route.safetensors")
    np.testing.assert_equal(vars(actual), vars(make_route()))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, HUGE_VALUE) for key in ("legs", "places", "board")),
        *((key, 8) for key in ("ways", "actions", "pickups")),
    ],
)
def test_route_with_out_of_range_values_is_rejected(copy_sample, key, value):
    path = copy_sample("robust-route/route.safetensors")
    update_arrays(path, lambda arrays: {key: np.full_like(arrays[key], value)})
    check_rejected(path)


@pytest.mark.parametrize(
    ("name", "changes", "expected_text"),
    [
        ("imitating/embedder.json", {"game": "breakout"}, "8 actions"),
        ("imitating/embedder.json", {"game": "no game"}, "is for no game"),
        ("imitating/policy.json", {"actions": HUGE_VALUE}, f"{HUGE_VALUE} actions"),
        ("imitating/policy.json", {"width": HUGE_VALUE}, "policy.safetensors"),
        ("imitating-paper/imitate.json", {"window": HUGE_VALUE}, None),
        ("robust-route/robust.json", {"width": 10**6}, "policy.safetensors"),
        ("robust-route/robust.json", {"width": 10**30}, "policy.safetensors"),
        ("robust-route/robust.json", {"longest_wait": HUGE_VALUE}, None),
        ("robust-route/robust.json", {"game": "no game"}, "is for no game"),
        ("robust-backward/robust.json", {"width": HUGE_VALUE}, "policy.safetensors"),
        ("robust-backward/robust.json", {"method": "route"}, "route.safetensors"),
        ("curious/curious.json", {"width": HUGE_VALUE}, "policy.safetensors"),
        ("curious/curious.json", {"inputs": HUGE_VALUE}, f"{HUGE_VALUE} inputs"),
        ("curious/curious.json", {"hold": HUGE_VALUE}, None),
        ("curious/curious.json", {"watches": True}, "embedder.json"),
    ],
)
def test_invalid_version_1_record_is_rejected(copy_sample, name, changes, expected_text):
    path = copy_sample(name)
    update_json(path, **changes)
    check_rejected(path, expected_text)


@pytest.mark.parametrize(
    ("changes", "expected_text"),
    [
        ({"env": "no game"}, "is for no game"),
        ({"num_actions": HUGE_VALUE}, f"{HUGE_VALUE} actions"),
        ({"observation_size": HUGE_VALUE}, f"{HUGE_VALUE} inputs"),
        ({"action_repeat": HUGE_VALUE}, None),
        ({"max_frames_between_rewards": HUGE_VALUE}, None),
        ({"hidden_size": HUGE_VALUE}, "policy.safetensors"),
        ({"observation": "route"}, "route.safetensors"),
        ({"observation": "embedding"}, "embedder.json"),
    ],
)
def test_invalid_agent_metadata_is_rejected(copy_sample, changes, expected_text):
    path = copy_sample("robust-backward/agent.json", CURRENT_SAMPLES)
    update_json(path, **changes)
    check_rejected(path, expected_text)


def test_paper_agent_requires_its_own_checkpoints_and_settings(copy_sample):
    path = copy_sample("imitating-paper/checkpoints.safetensors")
    shutil.copy(copy_sample("checkpoints.safetensors"), path)
    assert "from the longplay network" in check_rejected(path)
    path = copy_sample("imitating-paper/imitate.json")
    path.unlink()
    check_rejected(path)


@pytest.mark.parametrize(
    ("filename", "env_key", "bundle"),
    [("curious.json", "world", BUNDLE_WITH_DIGESTS), ("agent.json", "env", CURRENT_SAMPLES)],
)
def test_curious_agent_executes_neither_its_env_nor_its_method(
    copy_sample, execution_detector, run_cli, filename, env_key, bundle
):
    path = copy_sample(f"curious/{filename}", bundle)
    update_json(path, method=str(execution_detector.module_path))
    assert load_agent(path.parent).game == GAME
    update_json(path, **{env_key: f"{execution_detector.module_name}:Env-v0"})
    check_rejected(path, expected_text="only ale-py games")
    message = get_cli_error(run_cli, "curious", "--world", "maze", "--start-from", path.parent)
    assert "same environment, network and action set" in message
    assert not execution_detector.marker_path.exists()
