"""Captions, contact sheets and side-by-side videos."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from longplay.common.files import write_atomically

CONTACT_SHEET_COLUMNS = 12
CAPTION_HEIGHT_PX = 18
BORDER_COLOR = 48, 48, 48


def add_caption(image: np.ndarray, caption: str) -> np.ndarray:
    margins = CAPTION_HEIGHT_PX, 2, 2, 2
    bordered = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=BORDER_COLOR)
    font = cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(bordered, caption, (4, 13), font, 0.4, (255, 255, 255), 1, cv2.LINE_AA)


def tile_images(
    images: Sequence[np.ndarray], captions: Iterable[str], column_count: int
) -> np.ndarray:
    tiles = [add_caption(*tile) for tile in zip(images, captions, strict=True)]
    column_count = min(column_count, len(tiles))
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % column_count)
    return np.vstack([np.hstack(row) for row in batched(tiles, column_count)])


def write_image(path: Path, image: np.ndarray) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(path.suffix, image[..., ::-1])[1].tobytes())


def write_contact_sheet(path: Path, images: Sequence[np.ndarray], captions: Iterable[str]) -> None:
    write_image(path, tile_images(images, captions, CONTACT_SHEET_COLUMNS))


def stack_side_by_side(
    left_frames: Iterable[np.ndarray], right_frames: Iterable[np.ndarray], captions: tuple[str, str]
) -> Iterator[np.ndarray]:
    """Yield both at double size until `left_frames` ends. The right side repeats its last frame."""
    right_frames = iter(right_frames)
    right = next(right_frames)
    for left in left_frames:
        doubled = (
            cv2.resize(frame, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
            for frame in (left, right)
        )
        yield np.hstack([add_caption(*half) for half in zip(doubled, captions, strict=True)])
        right = next(right_frames, right)
