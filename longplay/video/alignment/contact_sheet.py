"""A contact sheet of the result of alignment."""

import cv2
import numpy as np

from longplay.common.timestamps import format_timestamp
from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH
from longplay.video.alignment.align import AlignmentResult
from longplay.video.decode import decode_frame_at
from longplay.video.drawing import BORDER_COLOR, add_caption, tile_images

TIMELINE_COLUMNS = 10
TIMELINE_ROWS = 2
TILE_SIZE = 2 * SCREEN_WIDTH, 2 * SCREEN_HEIGHT


def draw_alignment_sheet(result: AlignmentResult, game: str) -> np.ndarray:
    """Draw the detected screen beside the emulator's, above kept and dropped frames."""
    panels = _draw_comparison(result, game), _draw_timeline(result)
    width = max(panel.shape[1] for panel in panels)
    padded = [np.pad(panel, ((0, 0), (0, width - panel.shape[1]), (0, 0))) for panel in panels]
    return np.vstack(padded)


def _draw_comparison(result: AlignmentResult, game: str) -> np.ndarray:
    time_s = result.detection.time_s
    room = result.detection.rooms.screens[result.detection.room_index]
    frame = result.frame_cache.read_frame(result.frame_cache.get_step_at(time_s))
    screens = {
        "the aligned screen": frame,
        f"{game} in the emulator": room,
        "both, blended": cv2.addWeighted(frame, 0.5, room, 0.5, 0),
    }
    tiles = [add_caption(_draw_source(result, time_s), f"the video at {format_timestamp(time_s)}")]
    for caption, screen in screens.items():
        tile = cv2.resize(screen, TILE_SIZE, interpolation=cv2.INTER_NEAREST)
        tiles.append(add_caption(tile, caption))
    return np.hstack(tiles)


def _draw_source(result: AlignmentResult, time_s: float) -> np.ndarray:
    """Draw the source frame and the outline of the screen, which may extend outside it."""
    video, box = result.video, result.metadata.screen
    canvas = np.full((TILE_SIZE[1], 2 * TILE_SIZE[0] + 4, 3), BORDER_COLOR, np.uint8)
    top_left = np.minimum(box[:2], 0)
    bottom_right = np.maximum(np.add(box[:2], box[2:]), (video.width, video.height))
    scale = min(np.subtract(canvas.shape[1::-1], 8) / (bottom_right - top_left))

    def to_canvas(x: float, y: float) -> list[int]:
        return (4 + (np.array([x, y]) - top_left) * scale).round().astype(int).tolist()

    left, top = to_canvas(0, 0)
    right, bottom = to_canvas(video.width, video.height)
    if (frame := decode_frame_at(video, time_s, canvas.shape[1])) is not None:
        size = max(right - left, 1), max(bottom - top, 1)
        canvas[top : top + size[1], left : left + size[0]] = cv2.resize(frame, size)
    corners = to_canvas(box.x, box.y), to_canvas(box.x + box.width, box.y + box.height)
    return cv2.rectangle(canvas, *corners, (255, 0, 255), 2)


def _draw_timeline(result: AlignmentResult) -> np.ndarray:
    gameplay, frame_cache = result.steps, result.frame_cache
    last_step = frame_cache.step_count - 1
    intro = sorted({0, gameplay.start - 1}) if gameplay.start else []
    outro = sorted({gameplay.stop, last_step}) if gameplay.stop <= last_step else []
    tile_count = min(TIMELINE_COLUMNS * TIMELINE_ROWS - len(intro) - len(outro), len(gameplay))
    samples = np.linspace(gameplay[0], gameplay[-1], tile_count).round().astype(int).tolist()
    steps = intro + samples + outro
    captions = [
        format_timestamp(frame_cache.get_step_time(step))
        + ("" if step in gameplay else "  DROPPED")
        for step in steps
    ]
    return tile_images([frame_cache.read_frame(step) for step in steps], captions, TIMELINE_COLUMNS)
