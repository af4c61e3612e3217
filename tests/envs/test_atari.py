import numpy as np
import pytest

from longplay.common.state import decode_state, encode_state
from longplay.envs import atari
from longplay.envs.atari import AtariEnv, AtariVectorEnv, TimeLimitedAtariVectorEnv
from longplay.envs.emulator import FIRE, LEFT, NOOP, RIGHT
from longplay.envs.frames import make_rgb_reader, read_downscaled
from tests.support.data import GAME


def step_actions(env, actions):
    return [env.step(np.full(env.num_envs, action)).frames for action in actions]


def test_sticky_protocol_repeats_previous_action_with_probability_one_quarter():
    env = AtariEnv(GAME, "sticky")
    rng = np.random.default_rng(0)
    env.reset(rng)
    executed = []
    for _ in range(1500):
        env.previous_action = NOOP
        executed.append(env.step(FIRE, rng)[1])
    repeat_fractions = (np.array(executed) == NOOP).mean(axis=0)
    assert repeat_fractions[:3] == pytest.approx([1 / 4, 1 / 16, 1 / 64], abs=0.025)


def test_noop_protocol_starts_after_1_to_30_frames_without_sticky_actions():
    env = AtariEnv(GAME, "noops")
    rng = np.random.default_rng(0)
    assert {len(env.reset(rng)[1]) for _ in range(200)} == set(range(1, 31))
    assert all(env.step(action, rng)[1] == [action] * 4 for action in [RIGHT, LEFT] * 20)


def test_restore_state_reproduces_frames():
    env = AtariVectorEnv(GAME, num_envs=1, seed=0, frame_reader=make_rgb_reader())
    env.reset()
    step_actions(env, [5])
    state = env.clone_state(0)

    def step_from_state():
        env.restore_state(0, state)
        env.rng = np.random.default_rng(1)
        return step_actions(env, [3, 3, 6, 4, 0])

    expected = step_from_state()
    assert np.array_equal(step_from_state(), expected)
    assert not np.array_equal(expected[0], expected[-1])


def test_load_state_dict_reproduces_frames_in_new_vector_env():
    original = AtariVectorEnv(GAME, num_envs=2, seed=0, frame_reader=read_downscaled)
    resumed = AtariVectorEnv(GAME, num_envs=2, seed=1, frame_reader=read_downscaled)
    original.reset()
    step_actions(original, [3, 3])
    resumed.load_state_dict(decode_state(encode_state(original.state_dict())))
    actions = [4, 3] * 10
    assert np.array_equal(step_actions(resumed, actions), step_actions(original, actions))


def test_time_limited_env_truncates_and_restarts_game_without_state_restore(monkeypatch):
    env = TimeLimitedAtariVectorEnv("tetris", num_envs=1, seed=0, frame_reader=read_downscaled)
    env.reset()
    monkeypatch.setattr(
        atari, "MAX_EPISODE_FRAMES", env.envs[0].emulator.ale.getEpisodeFrameNumber() + 8
    )
    actions = np.zeros(1, int)
    assert [env.step(actions).truncated[0] for _ in range(2)] == [False, True]
    assert env.restore_state(0, env.clone_state(0)).shape == (52, 40)
    assert not env.step(actions).truncated[0]
