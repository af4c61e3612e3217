"""Locating the game screen in one image, by matching its edges against room templates.

A coarse search over sizes and positions proposes boxes, and Lucas-Kanade steps refine them.
"""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH, resize_frame
from longplay.video.alignment.rooms import BackgroundTemplate, RoomTemplates
from longplay.video.decode import SCREEN_BOX, Box
from longplay.video.edges import (
    apply_high_pass,
    compute_correlation,
    compute_edge_map,
    correlate_by_direction,
    to_unit_vectors,
)

# The screen's largest size as a fraction of the image's. Above 1, the screen is cropped.
MAX_WIDTH_FRACTION = 1.3
MAX_HEIGHT_FRACTION = 1.5
SCALE_STEP = 1.09
MIN_ASPECT_RATIO = 0.55
MAX_ASPECT_RATIO = 2.5
COARSE_GRID_SIZE = (16, 21)
COARSE_PADDING_CELLS = (3, 6)
NUM_CANDIDATES = 12
NUM_REFINED_CANDIDATES = 3
# The outermost pixels show the edge between the screen and its surroundings.
MARGIN_PX = 3
# A match exceeds that of its weaker edge direction by at most this. Otherwise a few long lines
# would match at any offset along them, and in other games too.
MAX_DIRECTION_GAP = 0.25
# The minimum correlation with the background, relative to the emulator's own screens, and the
# minimum gain in it, for which a box is moved.
MIN_BACKGROUND_RATIO = 0.7
MIN_BACKGROUND_GAIN = 0.02
# The straight edges that may bound a screen. Games draw many horizontal lines of their own.
NUM_VERTICAL_LINES = 6
NUM_HORIZONTAL_LINES = 10
MIN_SIDE_FRACTION = 0.125

VisibleRegion = tuple[slice, slice]


class BoxFit(NamedTuple):
    match: float
    """The correlation of edges where the screen is visible, up to 1."""
    box: Box
    room_index: int


NO_FIT = BoxFit(0, SCREEN_BOX, 0)


def find_screen(image: np.ndarray, rooms: RoomTemplates) -> BoxFit:
    """Return the box in `image` that best matches any of `rooms`."""
    fits = [_optimize_fit(image, rooms, fit, (4,)) for fit in _propose_boxes(image, rooms)]
    candidates = _suppress_non_maxima(fits, NUM_REFINED_CANDIDATES, 0.02)
    return max([NO_FIT, *(_optimize_fit(image, rooms, fit, (2, 1)) for fit in candidates)])


def find_framed_screen(image: np.ndarray, rooms: RoomTemplates) -> BoxFit:
    """Return the best fit among the boxes that straight edges bound, such as a window's.

    A sparse game has too little texture for `find_screen`, but its border is usually visible.
    """
    boxes, grids = _list_framed_boxes(image)
    if not boxes:
        return NO_FIT
    scores = (_to_coarse_vectors(grids) @ _make_coarse_templates(rooms).T).max(axis=1)
    proposals = [BoxFit(score, box, 0) for score, box in zip(scores, boxes, strict=True)]
    candidates = _suppress_non_maxima(proposals, NUM_CANDIDATES, 0.02)
    best_fit = max(evaluate_box(image, rooms, fit.box) for fit in candidates)
    return max(best_fit, _optimize_fit(image, rooms, best_fit, (2, 1)))


def evaluate_box(image: np.ndarray, rooms: RoomTemplates, box: Box) -> BoxFit:
    """Return the room that best matches `image` at exactly `box`."""
    return _select_room(image, _compute_screen_edges(image, box), rooms, box)


def refine_box(image: np.ndarray, rooms: RoomTemplates, box: Box) -> BoxFit:
    """Return the best fit within a few console pixels of `box`."""
    initial_fit = evaluate_box(image, rooms, box)
    return max(initial_fit, _optimize_fit(image, rooms, initial_fit, (4, 2, 1)))


def anchor_to_background(
    image: np.ndarray,
    rooms: RoomTemplates,
    fit: BoxFit,
    background: BackgroundTemplate,
    default_box: Box,
) -> tuple[BoxFit, float]:
    """Return `fit`, or another if a different box matches `background` clearly better.

    The second result is that box's correlation with `background`, over its `typical_match`.

    Scrolling terrain or a formation of sprites biases a fit to where some room has them. The
    alternatives are `default_box`, which also wins a tie, and `fit.box` refitted to `background`.
    """
    height, width = image.shape[:2]

    def match_background(box: Box) -> float:
        region = get_visible_region(box, width, height)
        edges = apply_high_pass(_compute_screen_edges(image, box))
        if edges[region].size < edges.size / 2:
            return 0
        matches = correlate_by_direction(edges[region], background.high_pass_edges[region])
        return float(np.mean(matches)) / background.typical_match

    refitted_box = fit.box
    for factor in (4, 2, 1):
        edges = apply_high_pass(_compute_screen_edges(image, refitted_box))
        refitted_box = _run_lucas_kanade(
            edges, background.high_pass_edges, refitted_box, (width, height), factor
        )
    best_box = fit.box
    best_ratio = match_background(fit.box)
    for box, min_gain in ((refitted_box, MIN_BACKGROUND_GAIN), (default_box, -MIN_BACKGROUND_GAIN)):
        ratio = match_background(box)
        if ratio > max(best_ratio + min_gain, MIN_BACKGROUND_RATIO):
            best_box, best_ratio = box, ratio
    return evaluate_box(image, rooms, best_box), best_ratio


def get_visible_region(box: Box, width: float, height: float) -> VisibleRegion:
    """Return the rows and columns of the screen at `box` that are in the image, less MARGIN_PX."""

    def clip_axis(start: float, length: float, limit: float, size: int) -> slice:
        first, last = np.clip(np.array([-start, limit - start]) * size / length, 0, size)
        return slice(round(first) + MARGIN_PX, max(round(last) - MARGIN_PX, 0))

    rows = clip_axis(box.y, box.height, height, SCREEN_HEIGHT)
    return rows, clip_axis(box.x, box.width, width, SCREEN_WIDTH)


def match_rooms(edges: np.ndarray, rooms: RoomTemplates, region: VisibleRegion) -> np.ndarray:
    """Return the correlation of a screen's high-pass `edges` with those of each room."""
    templates = rooms.high_pass_edges
    return np.array([compute_correlation(edges[region], room[region]) for room in templates])


def extract_screen(image: np.ndarray, box: Box) -> np.ndarray:
    """Return `box` of `image`, scaled to [210, 160, 3]."""
    # Supersampling by 2 keeps a large screen from aliasing.
    size = 2 * SCREEN_WIDTH, 2 * SCREEN_HEIGHT
    scale_x, scale_y = box.width / size[0], box.height / size[1]
    # OpenCV maps pixel centers, and boxes are in pixel corners.
    to_image = np.array(
        [[scale_x, 0, box.x + (scale_x - 1) / 2], [0, scale_y, box.y + (scale_y - 1) / 2]]
    )
    return resize_frame(_warp_image(image, to_image, size), (SCREEN_WIDTH, SCREEN_HEIGHT))


def _propose_boxes(image: np.ndarray, rooms: RoomTemplates) -> list[BoxFit]:
    height, width = image.shape[:2]
    templates = _make_coarse_templates(rooms)
    proposals = []
    for edge_map, height_fraction in _iterate_edge_pyramid(image):
        row_count = round(COARSE_GRID_SIZE[1] / height_fraction)
        strip = resize_frame(edge_map, (edge_map.shape[1], row_count))
        for width_fraction in _list_size_fractions(width, height, MAX_WIDTH_FRACTION):
            if _is_valid_aspect_ratio(width_fraction * width, height_fraction * height):
                column_count = round(COARSE_GRID_SIZE[0] / width_fraction)
                cells = resize_frame(strip, (column_count, row_count))
                score, x, y, room_index = _find_best_window(cells, templates)
                cell_size = [width / column_count, height / row_count]
                box = np.array([x, y, *COARSE_GRID_SIZE]) * (cell_size * 2)
                proposals.append(BoxFit(score, Box(*box.tolist()), room_index))
    return _suppress_non_maxima(proposals, NUM_CANDIDATES, 0.1)


def _is_valid_aspect_ratio(width: float, height: float) -> bool:
    return MIN_ASPECT_RATIO <= width / height <= MAX_ASPECT_RATIO


def _list_size_fractions(side: int, other_side: int, max_fraction: float) -> np.ndarray:
    """Return lengths to search, as fractions of `side`, from about 1/8 of the longer side."""
    min_fraction = min(0.13 * max(other_side / side, 1), 0.23)
    count = round(math.log(max_fraction / min_fraction, SCALE_STEP)) + 1
    return np.geomspace(min_fraction, max_fraction, count)


def _iterate_edge_pyramid(image: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield an edge map at about the console's resolution for each height fraction to search."""
    height, width = image.shape[:2]
    for fractions in np.array_split(_list_size_fractions(height, width, MAX_HEIGHT_FRACTION), 3):
        scale = SCREEN_HEIGHT / (fractions.mean() * height)
        size = math.ceil(0.8 * scale * width), round(scale * height)
        edge_map = compute_edge_map(resize_frame(image, size) if scale < 1 else image)
        yield from ((edge_map, fraction) for fraction in fractions)


def _find_best_window(cells: np.ndarray, templates: np.ndarray) -> tuple[float, int, int, int]:
    """Return the highest normalized cross-correlation, with its column, row and template index."""
    pad_x, pad_y = COARSE_PADDING_CELLS
    cells = cv2.copyMakeBorder(cells, pad_y, pad_y, pad_x, pad_x, cv2.BORDER_CONSTANT)
    cells = _apply_band_pass(cells)
    width, height = COARSE_GRID_SIZE
    # All possible rows of a window. A window is `height` vertically adjacent ones.
    rows = sliding_window_view(cells.reshape(len(cells), -1), 2 * width, axis=1)[:, ::2].copy()
    y_count, x_count = len(rows) - height + 1, rows.shape[1]
    windows = sliding_window_view(rows.reshape(-1, 2 * width), y_count * x_count, axis=0)[::x_count]
    products = (templates.reshape(-1, height, 2 * width).swapaxes(0, 1) @ windows).sum(axis=0)

    def sum_windows(values: np.ndarray) -> np.ndarray:
        total = values[..., 0] + values[..., 1]
        sums = cv2.boxFilter(total, -1, COARSE_GRID_SIZE, anchor=(0, 0), normalize=False)
        return sums[:y_count, :x_count].ravel()

    energies = sum_windows(cells * cells) - sum_windows(cells) ** 2 / templates.shape[1]
    # The constant keeps a blank window from matching by its rounding errors.
    scores = products.max(axis=0) / np.sqrt(energies + 0.1)
    best_index = int(scores.argmax())
    y, x = divmod(best_index, x_count)
    return float(scores[best_index]), x - pad_x, y - pad_y, int(products[:, best_index].argmax())


def _make_coarse_templates(rooms: RoomTemplates) -> np.ndarray:
    return _to_coarse_vectors([resize_frame(room, COARSE_GRID_SIZE) for room in rooms.edge_maps])


def _to_coarse_vectors(grids: list[np.ndarray]) -> np.ndarray:
    return to_unit_vectors(np.stack([_apply_band_pass(grid) for grid in grids]))


def _apply_band_pass(cells: np.ndarray) -> np.ndarray:
    """Tolerate an edge that falls into the next cell, and attenuate uniformly textured areas."""
    blurred = cv2.GaussianBlur(cells, (3, 3), 0.6)
    return blurred - 0.7 * cv2.blur(blurred, (5, 5))


def _list_framed_boxes(image: np.ndarray) -> tuple[list[Box], list[np.ndarray]]:
    """Return the boxes between the strongest straight edges, and their coarse edge maps."""
    edge_map = compute_edge_map(image)
    min_length = MIN_SIDE_FRACTION * max(image.shape[:2])
    x_spans = _list_spans(edge_map[..., 0].mean(axis=0), NUM_VERTICAL_LINES, min_length)
    y_spans = _list_spans(edge_map[..., 1].mean(axis=1), NUM_HORIZONTAL_LINES, min_length)
    strip_size = image.shape[1], COARSE_GRID_SIZE[1]
    boxes, grids = [], []
    for top, bottom in y_spans:
        # The margin of 2 pixels excludes the border's own edges.
        strip = resize_frame(edge_map[top + 2 : bottom - 2], strip_size)
        for left, right in x_spans:
            if _is_valid_aspect_ratio(right - left, bottom - top):
                boxes.append(Box(left, top, right - left, bottom - top))
                grids.append(resize_frame(strip[:, left + 2 : right - 2], COARSE_GRID_SIZE))
    return boxes, grids


def _list_spans(profile: np.ndarray, peak_count: int, min_length: float) -> list[tuple[int, int]]:
    """Return all pairs among the ends of `profile` and its `peak_count` highest peaks."""
    is_peak = (profile[1:-1] > profile[:-2]) & (profile[1:-1] >= profile[2:])
    peaks = np.flatnonzero(is_peak) + 1
    highest = peaks[np.argsort(-profile[peaks])[:peak_count]]
    pairs = combinations(sorted({0, len(profile), *highest.tolist()}), 2)
    return [(first, last) for first, last in pairs if last - first > max(min_length, 4)]


def _suppress_non_maxima(fits: list[BoxFit], count: int, min_distance: float) -> list[BoxFit]:
    """Return the best `count` fits whose boxes differ by over `min_distance` times their size."""
    selected: list[BoxFit] = []
    for fit in sorted(fits, reverse=True):
        size = np.tile(fit.box[2:], 2)
        distances = (np.max(np.abs(np.subtract(fit.box, other.box)) / size) for other in selected)
        if all(distance > min_distance for distance in distances):
            selected.append(fit)
            if len(selected) == count:
                break
    return selected


def _optimize_fit(
    image: np.ndarray, rooms: RoomTemplates, fit: BoxFit, downscale_factors: tuple[int, ...]
) -> BoxFit:
    """Register the edges in the box with those of a room, from coarse to fine."""
    height, width = image.shape[:2]
    edge_map = _compute_screen_edges(image, fit.box)
    for factor in downscale_factors:
        # Unfiltered edges converge from farther away, and high-pass edges are more precise.
        if factor > 2:
            template = rooms.edge_maps[fit.room_index]
        else:
            template = rooms.high_pass_edges[fit.room_index]
            edge_map = apply_high_pass(edge_map)
        box = _run_lucas_kanade(edge_map, template, fit.box, (width, height), factor)
        edge_map = _compute_screen_edges(image, box)
        next_fit = _select_room(image, edge_map, rooms, box)
        if not next_fit.match:
            return fit._replace(match=0)
        fit = next_fit
    return fit


def _select_room(image: np.ndarray, edge_map: np.ndarray, rooms: RoomTemplates, box: Box) -> BoxFit:
    """Return the best room for the `edge_map` at `box`. Under half visible, the match is 0."""
    region = get_visible_region(box, image.shape[1], image.shape[0])
    if edge_map[region].size < edge_map.size / 2:
        return BoxFit(0, box, 0)
    edges = apply_high_pass(edge_map)
    matches = match_rooms(edges, rooms, region)
    index = int(matches.argmax())
    weaker_match = min(correlate_by_direction(edges[region], rooms.high_pass_edges[index][region]))
    return BoxFit(min(float(matches[index]), weaker_match + MAX_DIRECTION_GAP), box, index)


def _compute_screen_edges(image: np.ndarray, box: Box) -> np.ndarray:
    return compute_edge_map(extract_screen(image, box))


def _warp_image(image: np.ndarray, to_image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, to_image, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _run_lucas_kanade(
    edges: np.ndarray, template: np.ndarray, box: Box, image_size: tuple[int, int], factor: int
) -> Box:
    """Shift and scale `box` so that its `edges` match `template`, both downscaled by `factor`."""
    size = SCREEN_WIDTH // factor, SCREEN_HEIGHT // factor
    edges = cv2.GaussianBlur(resize_frame(edges, size), (0, 0), 1)
    template = cv2.GaussianBlur(resize_frame(template, size), (0, 0), 1)
    mask = np.zeros((SCREEN_HEIGHT, SCREEN_WIDTH), np.float32)
    mask[get_visible_region(box, *image_size)] = 1
    weights = resize_frame(mask, size)[..., None]
    y, x = np.mgrid[: size[1], : size[0], :1][:2].astype(np.float32)
    dy, dx = np.gradient(template, axis=(0, 1))
    # The last two terms are a gain and a bias, which absorb differences in edge strength.
    terms = [dx * x, dx, dy * y, dy, template, np.ones_like(template)]
    jacobian = np.stack([(term * weights).ravel() for term in terms])
    solver = np.linalg.pinv((jacobian @ jacobian.T).astype(float)).astype(np.float32) @ jacobian
    warp = np.eye(3)
    for _ in range(12):
        *update, gain, _ = solver @ (_warp_image(edges, warp[:2], size) * weights).ravel()
        scale_x, shift_x, scale_y, shift_y = np.divide(update, max(gain, 0.3))
        increment = [[1 + scale_x, 0, shift_x], [0, 1 + scale_y, shift_y], [0, 0, 1]]
        warp = warp @ np.linalg.inv(increment)
    scale = warp.diagonal()[:2].clip(0.7, 1.4)
    corner = box[:2] + (warp[:2, 2] + (1 - scale) / 2) / size * box[2:]
    return Box(*corner.tolist(), *(scale * box[2:]).tolist())
