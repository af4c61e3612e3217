import numpy as np
import pytest
from ale_py import ALEInterface

from longplay.envs.atari import AtariEnv
from longplay.envs.emulator import LEFT, NOOP, RIGHT, Emulator, get_rom_path
from longplay.envs.frames import (
    make_rgb_reader,
    read_downscaled,
    read_grayscale,
    read_palette_indices,
)
from longplay.envs.games import EmulatorConfig

LAST_FRAME = EmulatorConfig(screen_mode="last_frame")


def record_frames(game, frame_count):
    """Return the RGB and gray frames of plain ale-py under no-ops."""
    ale = ALEInterface()
    ale.setInt("random_seed", 0)
    ale.loadROM(str(get_rom_path(game)))
    ale.reset_game()
    frames = []
    for _ in range(frame_count):
        ale.act(NOOP)
        frames.append((ale.getScreenRGB(), ale.getScreenGrayscale()))
    return frames


@pytest.mark.parametrize("game", ["asteroids", "venture"])
def test_screen_is_maximum_of_last_two_frames(game):
    *_, (previous_rgb, previous_gray), (last_rgb, last_gray) = record_frames(game, 41)
    assert (previous_rgb > last_rgb).any()
    env = AtariEnv(game, "sticky")
    rng = np.random.default_rng(0)
    env.reset(rng)
    for _ in range(10):
        env.step(NOOP, rng)
    assert np.array_equal(env.emulator.get_rgb_screen(), np.maximum(previous_rgb, last_rgb))
    gray_error = env.emulator.get_gray_screen() - np.maximum(previous_gray, last_gray, dtype=int)
    assert np.abs(gray_error).max() <= 1


def test_screen_after_restore_omits_earlier_frames():
    emulator = Emulator("asteroids")
    emulator.repeat_action(NOOP, 101)
    emulator.reset()
    emulator.repeat_action(NOOP, 1)
    assert np.array_equal(emulator.get_rgb_screen(), emulator.ale.getScreenRGB())


@pytest.mark.parametrize("game", ["asteroids", "king_kong"])
def test_last_frame_mode_returns_top_rows_of_last_frame(game):
    emulator = Emulator(game, config=LAST_FRAME)
    emulator.repeat_action(NOOP, 41)
    expected, _ = record_frames(game, 41)[-1]
    assert np.array_equal(emulator.get_rgb_screen(), expected[:210])


@pytest.mark.parametrize(
    "frame_reader", [make_rgb_reader(), read_grayscale, read_palette_indices, read_downscaled]
)
def test_frame_reader_shows_player_below_row_210(frame_reader):
    emulator = Emulator("king_kong")
    observations = []
    emulator.repeat_action(NOOP, 600)
    state = emulator.clone_state()
    for action in (LEFT, RIGHT):
        emulator.restore_state(state)
        emulator.repeat_action(action, 24)
        observations.append(frame_reader(emulator))
    assert not np.array_equal(*observations)


def test_palette_screen_of_tall_game_aligns_with_rgb_screen():
    emulator = Emulator("king_kong")
    cropping_emulator = Emulator("king_kong", config=LAST_FRAME)
    emulator.repeat_action(NOOP, 60)
    cropping_emulator.repeat_action(NOOP, 60)
    whole_screen = emulator.ale.getScreen()
    assert whole_screen.shape == (250, 160)
    assert np.array_equal(read_palette_indices(cropping_emulator), whole_screen[:210])
    last_rows = [
        np.flatnonzero(screen.reshape(210, -1).any(axis=1))[-1]
        for screen in (read_palette_indices(emulator), emulator.get_rgb_screen())
    ]
    assert last_rows[0] == pytest.approx(last_rows[1], abs=1)
    assert last_rows[0] < 209
