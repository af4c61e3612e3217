"""Aligning a video file in memory."""

from unittest.mock import patch

import numpy as np

from longplay.video.alignment.align import align_video
from longplay.video.alignment.rooms import get_opening_rooms
from longplay.video.alignment.screen_detection import ScreenDetection
from longplay.video.probe import probe_video
from longplay.video.shards import Clip, unpack_clip
from longplay.video.trim import Trim
from tests.support.data import GAME


def align_video_file(path, game=GAME, explore=get_opening_rooms, **trim):
    """Return the alignment metadata of `path`, and the clip that its shards would hold."""
    with align_video(probe_video(path), game, Trim(**trim), explore) as result:
        clips = [unpack_clip(sample) for sample in result.iterate_samples()]
    frames = np.concatenate([clip.frames for clip in clips])
    has_audio = clips[0].log_mel is not None
    log_mel = np.concatenate([clip.log_mel for clip in clips]) if has_audio else None
    return result.metadata, Clip(frames, log_mel)


def align_without_game_check(path, crop, start_s=None):
    """Call `align_video_file` on a synthetic video that shows no game."""
    rooms = get_opening_rooms(GAME)
    detection = ScreenDetection(crop, 0, start_s or 0, rooms, 0, is_confirmed=False)
    with patch("longplay.video.alignment.align.detect_screen", return_value=detection):
        return align_video_file(path, crop=crop, start_s=start_s)
