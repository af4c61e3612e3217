"""Synthetic half-size videos of two rectangles, the player and an enemy, and an optional key."""

import numpy as np

from longplay.video.shards import (
    AUDIO_SAMPLES_PER_STEP,
    NUM_MEL_BANDS,
    Clip,
    pack_clip,
    write_shards,
)

GROUND_Y = 52  # The player is controllable below this row.
WALK_STEPS = 30
MIN_POSITION = (22, 4)
MAX_POSITION = (82, 68)


def render_frame(player, enemy, has_key=False):
    frame = np.zeros((105, 80, 3), np.uint8)
    frame[enemy[0] : enemy[0] + 3, enemy[1] : enemy[1] + 9] = 230
    frame[player[0] : player[0] + 9, player[1] : player[1] + 4] = (220, 120, 80)
    frame[94:102, 4:12] = 200 if has_key else 0
    return frame


def sample_positions(rng, count):
    return rng.integers(MIN_POSITION, MAX_POSITION, (count, 2))


def make_control_clips(rng, count=300):
    clips = []
    for _ in range(count):
        has_key = rng.random() < 0.5
        enemies = sample_positions(rng, 3).repeat(2, axis=0)
        players = sample_positions(rng, 6)
        frames = [render_frame(*pair, has_key) for pair in zip(players, enemies, strict=True)]
        clips.append(Clip(np.stack(frames), controllable=players[:, 0] > GROUND_Y))
    return clips


def make_tones(pitches):
    """Return the audio fields of a `Clip`, with one step for each pitch from 0 to 1."""
    pitches = np.asarray(pitches)[:, None]
    log_mel = 60 * np.exp(-((np.arange(NUM_MEL_BANDS) - 44 * pitches) ** 2) / 8)
    waveform = 100 * np.sin((0.3 + 2.5 * pitches) * np.arange(AUDIO_SAMPLES_PER_STEP))
    return {"log_mel": log_mel.astype(np.float16), "waveform": waveform.astype(np.int8)}


def make_diagonal_walk(rng):
    """Return a clip in which the player crosses the screen while the pitch rises."""
    players = [(22 + 2 * step, 4 + 2 * step) for step in range(WALK_STEPS)]
    frames = [render_frame(player, sample_positions(rng, 1)[0]) for player in players]
    return Clip(np.stack(frames), **make_tones(np.linspace(0, 1, WALK_STEPS)))


def make_random_walk(rng, step_count):
    """Return a clip in which the player moves at random, and the pitch encodes its direction."""
    position = np.array([50, 36])
    players = []
    pitches = []
    while len(players) < step_count:
        direction = rng.integers(8)
        angle = direction * np.pi / 4
        velocity = np.round(3 * np.array([np.sin(angle), np.cos(angle)])).astype(int)
        for _ in range(rng.integers(2, 6)):
            next_position = position + velocity
            if (next_position >= MIN_POSITION).all() and (next_position < MAX_POSITION).all():
                position = next_position
                players.append(position)
                pitches.append(direction / 7)
    enemies = sample_positions(rng, step_count)
    frames = [render_frame(*pair) for pair in zip(players, enemies, strict=False)]
    return Clip(np.stack(frames), **make_tones(pitches[:step_count]))


def make_room_sequence(rng, step_count):
    """Return a clip of randomly colored rooms, each with its own pitch and lasting about 1 s."""
    rooms = np.arange(step_count).repeat(rng.integers(8, 16, step_count))[:step_count] % 12
    backgrounds = rng.integers(256, size=(12, 3, 2, 3), dtype=np.uint8).repeat(35, 1).repeat(40, 2)
    frames = [
        np.maximum(backgrounds[room], render_frame(*sample_positions(rng, 2))) for room in rooms
    ]
    return Clip(np.stack(frames), **make_tones(rooms / 11))


def shuffle_clip(clip, rng, shuffle_frames=False):
    """Return `clip` with its audio, and optionally its frames, in independent random orders."""
    order = rng.permutation(len(clip.frames))
    frames = rng.permutation(clip.frames) if shuffle_frames else clip.frames
    return Clip(frames, clip.log_mel[order], waveform=clip.waveform[order])


def write_clips(directory, clips):
    write_shards(directory, [pack_clip(clip, "png") for clip in clips])
    return directory
