"""Finding the steps of a video that show gameplay, and whether they begin with a new game."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from longplay.envs.emulator import FIRE, NOOP, get_shared_emulator
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.envs.games import CountdownTimer, get_game_spec
from longplay.video import score_ocr
from longplay.video.alignment.box_fitting import VisibleRegion, extract_screen, match_rooms
from longplay.video.alignment.frame_cache import FrameCache
from longplay.video.alignment.metadata import StartLabel
from longplay.video.alignment.rooms import record_initial_rooms
from longplay.video.alignment.screen_detection import ScreenDetection
from longplay.video.decode import SCREEN_BOX
from longplay.video.edges import compute_correlation, compute_edge_map, compute_high_pass_edges

BAND_HEIGHT_PX = 20
MIN_BAND_ENERGY = 0.002
MIN_BAND_MATCH = 0.58
# The ends are searched at this stride, and two consecutive samples must show the game.
SEARCH_STRIDE_STEPS = 4
FADE_STEPS = STEPS_PER_SECOND
# Thresholds for the first room's match, as a fraction of the best match in the video.
FIRST_ROOM_MATCH = 0.88
WEAK_FIRST_ROOM_MATCH = 0.8
START_CHECK_STEPS = 3
MAX_TEASER_STEPS = 60 * STEPS_PER_SECOND
# Under any action, the player is still at the spawn position for the first number of steps, and
# has left it after the second.
SPAWN_OCCUPIED_STEPS = 3
SPAWN_VACATED_STEPS = 10
# The start screens are the first steps of every action, and the idle screens after them.
MOVE_STEPS = 4
IDLE_STEPS = 45
WINDOW_SIZE = 9, 9
# Added to the mean squared edge strength of a window, so that codec noise is no difference.
NOISE_ENERGY = 0.04
# Blur or another palette can weaken an edge.
EDGE_GAINS = 1, 0.65
MAX_DIFFERENCE = 0.6
MAX_ELAPSED_S = 5


@dataclass(frozen=True)
class DetectedScreens:
    """The cached frames, resampled to the detected box if the user's crop differs from it."""

    frame_cache: FrameCache
    detection: ScreenDetection
    region: VisibleRegion

    def read_screen(self, step: int) -> np.ndarray:
        frame = self.frame_cache.read_frame(step)
        if self.detection.box == self.frame_cache.box:
            return frame
        return extract_screen(frame, self.detection.box.transform(self.frame_cache.box, SCREEN_BOX))

    def read_high_pass_edges(self, step: int) -> np.ndarray:
        return compute_high_pass_edges(self.read_screen(step))


@dataclass(frozen=True)
class SpawnTemplate:
    mask: np.ndarray
    """[210, 160]: the pixels around the player at the start of a game."""
    occupied_edges: list[np.ndarray]
    """The high-pass edges under `mask` in the first steps of each action."""
    vacated_edges: np.ndarray
    """The same after the player has left."""

    def is_occupied(self, high_pass_edges: np.ndarray) -> bool:
        edges = high_pass_edges[self.mask]
        best_match = max(compute_correlation(edges, template) for template in self.occupied_edges)
        return best_match > compute_correlation(edges, self.vacated_edges) + 0.05


def find_gameplay_range(screens: DetectedScreens) -> range:
    """Return the steps from the first that shows the game to the last."""
    detection = screens.detection
    detection_step = screens.frame_cache.get_step_at(detection.time_s)
    video_edges = compute_edge_map(screens.read_screen(detection_step))
    # An overlay that the emulator does not draw, such as a webcam, may remain after the game.
    room_edges = cv2.dilate(detection.rooms.edge_maps[detection.room_index], np.ones((3, 3)))
    is_overlay = cv2.dilate((video_edges - room_edges).max(axis=2), np.ones((9, 9))) > 0.25
    mask = ~is_overlay[..., None]
    room_templates = (detection.rooms.high_pass_edges * mask)[:, *screens.region]

    def read_masked_edges(step: int) -> np.ndarray:
        return (screens.read_high_pass_edges(step) * mask)[screens.region]

    def matches_templates(templates: np.ndarray, step: int) -> bool:
        return _has_matching_band(read_masked_edges(step), templates)

    def find_first_step(steps: range) -> int:
        # The screen was detected, so if no step passes, this test is wrong and nothing is dropped.
        index = _find_first_stable_index(steps, partial(matches_templates, room_templates)) or 0
        # A dark room may have only the score bar, whose best template is the video itself.
        while index:
            template = read_masked_edges(steps[min(index + FADE_STEPS, len(steps) - 1)])[None]
            earlier_index = _find_first_stable_index(
                steps[: index + SEARCH_STRIDE_STEPS], partial(matches_templates, template)
            )
            if earlier_index is None or earlier_index >= index:
                break
            index = earlier_index
        return steps[index]

    all_steps = range(screens.frame_cache.step_count)
    return range(find_first_step(all_steps), find_first_step(all_steps[::-1]) + 1)


def detect_game_start(
    screens: DetectedScreens, gameplay: range, game: str, skip_teaser: bool
) -> tuple[int, StartLabel]:
    """Return the step of `gameplay` at which to begin, and where in the game that is."""
    all_steps = range(screens.frame_cache.step_count)
    spawn_template = _make_spawn_template(game)
    initial_rooms = record_initial_rooms(game)

    @cache
    def match_first_room(step: int) -> float:
        edges = screens.read_high_pass_edges(step)
        best_match = match_rooms(edges, screens.detection.rooms, screens.region).max()
        first_room_match = match_rooms(edges, initial_rooms, screens.region).max()
        return first_room_match / max(screens.detection.match, best_match)

    def is_at_spawn(step: int) -> bool:
        # Either of two steps counts, since the first may be blended or from a previous game.
        edge_maps = map(screens.read_high_pass_edges, all_steps[step : step + 2])
        return not spawn_template or any(map(spawn_template.is_occupied, edge_maps))

    def classify_step(step: int, at_spawn: bool) -> StartLabel:
        frames = list(map(screens.read_screen, all_steps[step : step + START_CHECK_STEPS]))
        return classify_first_room(np.stack(frames), game, screens.region, at_spawn)

    first_steps = gameplay[:STEPS_PER_SECOND]
    opening = [step for step in first_steps if match_first_room(step) > WEAK_FIRST_ROOM_MATCH]
    if opening:
        at_spawn = is_at_spawn(opening[0])
        if at_spawn or max(map(match_first_room, opening)) > FIRST_ROOM_MATCH:
            return opening[0], classify_step(opening[0], at_spawn)
    # A teaser, or the end of another game, may precede the start. Mid-game footage may also
    # return to the first room, but then the player enters it elsewhere, or has scored.
    steps = gameplay[: min(MAX_TEASER_STEPS, len(gameplay) // 2) if skip_teaser else 0]
    index = _find_first_stable_index(steps, lambda step: match_first_room(step) > FIRST_ROOM_MATCH)
    if index is not None and is_at_spawn(steps[index]):
        label = classify_step(steps[index], at_spawn=True)
        if label in ("start", "unknown"):
            return steps[index], label
    return gameplay.start, "mid-game"


def classify_first_room(
    screens: np.ndarray, game: str, region: VisibleRegion, at_spawn: bool
) -> StartLabel:
    """Return where in the game `screens` are, which are consecutive and look like the first room.

    `region` is their visible region, and `at_spawn` is whether the player is at the spawn position.
    """
    font = score_ocr.get_score_font(game)
    scores = score_ocr.read_video_scores(screens, game)
    has_initial_score = font is not None and font.initial_score in scores
    # A reading of 0 may be an initial score, such as 2000, whose first digit is hidden.
    if not has_initial_score and np.mean(scores > 0) > 0.5:
        # A screen that is otherwise that of a new game may have a misread digit.
        return "unknown" if _matches_start_screen(screens, game, region) else "mid-game"
    if not at_spawn:
        return "first room"
    if font and has_initial_score:
        if not (timer := get_game_spec(game).timer):
            return "start" if _has_all_lives(screens, game, font) else "first room"
        if elapsed_seconds := _read_elapsed_seconds(screens, game, font, timer):
            return "start" if min(elapsed_seconds) <= MAX_ELAPSED_S else "first room"
    return "start" if _matches_start_screen(screens, game, region) else "unknown"


def _has_matching_band(edges: np.ndarray, templates: np.ndarray) -> bool:
    """Return whether some horizontal band of the high-pass `edges` matches one of `templates`.

    That holds in unknown rooms too, because they share the score bar, a logo or a floor.
    """

    def dot_by_band(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        row_products = np.einsum("...xc,...xc", a, b)
        return sliding_window_view(row_products, BAND_HEIGHT_PX, axis=-1).sum(axis=-1)

    energies = dot_by_band(templates, templates)
    # A band that has faded out does not count, however well it correlates.
    norms = np.sqrt(np.maximum(dot_by_band(edges, edges), energies / 4) * energies + 1e-6)
    has_content = energies > MIN_BAND_ENERGY * BAND_HEIGHT_PX * edges[0].size
    return bool(((dot_by_band(edges, templates) / norms)[has_content] > MIN_BAND_MATCH).any())


def _find_first_stable_index(steps: range, predicate: Callable[[int], bool]) -> int | None:
    """Return the first index in `steps` from which `predicate` holds for at least a stride."""
    for index in range(0, len(steps) - SEARCH_STRIDE_STEPS, SEARCH_STRIDE_STEPS):
        if predicate(steps[index]) and predicate(steps[index + SEARCH_STRIDE_STEPS]):
            candidates = range(max(index - SEARCH_STRIDE_STEPS + 1, 0), index + 1)
            return next(candidate for candidate in candidates if predicate(steps[candidate]))
    return None


@cache
def _make_spawn_template(game: str) -> SpawnTemplate | None:
    """Return None if no action changes the screen within SPAWN_VACATED_STEPS."""
    emulator = get_shared_emulator(game)
    early_screens, late_screens = {}, {}
    for action in (NOOP, *emulator.action_set):
        emulator.restore_state(emulator.initial_state)
        for step in range(SPAWN_VACATED_STEPS):
            emulator.repeat_action(action)
            if step < SPAWN_OCCUPIED_STEPS:
                screen = emulator.get_rgb_screen()
                early_screens[screen.tobytes()] = screen
        screen = emulator.get_rgb_screen()
        late_screens[screen.tobytes()] = screen
    idle_screen, *moved_screens = late_screens.values()
    if not moved_screens:
        return None
    # The actions have different destinations, but all vacate the same pixels.
    counts = sum((screen != idle_screen).any(axis=2) for screen in moved_screens)
    mask = cv2.dilate((counts > 0.7 * np.max(counts)).astype(np.uint8), np.ones((5, 5))) > 0
    occupied = [compute_high_pass_edges(screen)[mask] for screen in early_screens.values()]
    moved = [compute_high_pass_edges(screen)[mask] for screen in moved_screens]
    vacated = min(moved, key=lambda edges: compute_correlation(edges, occupied[0]))
    return SpawnTemplate(mask, occupied, vacated)


def _read_elapsed_seconds(
    screens: np.ndarray, game: str, font: score_ocr.ScoreFont, timer: CountdownTimer
) -> list[int]:
    """Return the game time on each of `screens` whose timer is readable."""
    pitch = score_ocr.DIGIT_PITCH_PX
    # Move the timer to the score's position, and its minutes over the colon: 19:58 reads as 1958.
    shifted = np.roll(screens, np.negative(timer.offset), axis=(1, 2))
    colon = font.left + (score_ocr.NUM_DIGITS - 3) * pitch
    minutes_left = colon - len(str(timer.initial_seconds // 60)) * pitch
    shifted[:, :, minutes_left + pitch : colon + pitch] = shifted[:, :, minutes_left:colon].copy()
    shifted[:, :, : minutes_left + pitch] = shifted[:, font.top, colon + pitch - 1][:, None, None]
    numbers = score_ocr.read_video_scores(shifted, game)
    readings = [divmod(int(number), 100) for number in numbers if number != score_ocr.UNKNOWN_SCORE]
    # Modulo ten minutes, since an overlay that hides the first digit turns 20:00 into 0:00.
    return [(timer.initial_seconds - 60 * minutes - seconds) % 600 for minutes, seconds in readings]


def _matches_start_screen(screens: np.ndarray, game: str, region: VisibleRegion) -> bool:
    """Return whether, in one of `screens`, every window of `region` is as in some start screen."""
    # Windows at the border of `region` would include the padding or the border around the screen.
    margin = WINDOW_SIZE[0] // 2 + 1
    interior = (slice(margin, -margin),) * 2
    edge_maps = map(compute_edge_map, screens)
    differences = (_compute_differences(edge_map, game)[region] for edge_map in edge_maps)
    return any(values[interior].max() < MAX_DIFFERENCE for values in differences)


def _has_all_lives(screens: np.ndarray, game: str, font: score_ocr.ScoreFont) -> bool:
    """Return whether one of `screens` has all that a new game draws just below the score."""
    digit_height = font.glyphs.shape[1]
    rows = slice(font.top + digit_height, font.top + 2 * digit_height)
    columns = slice(font.left, font.left + score_ocr.NUM_DIGITS * score_ocr.DIGIT_PITCH_PX)
    start_edges, _ = _get_start_edges(game)[0]
    # The minimum removes the edges that an overlay adds.
    edge_maps = (np.minimum(compute_edge_map(screen), start_edges) for screen in screens)
    differences = (_compute_differences(edge_map, game)[rows, columns] for edge_map in edge_maps)
    return any(values.max() < MAX_DIFFERENCE for values in differences)


def _compute_differences(actual: np.ndarray, game: str) -> np.ndarray:
    """Return [210, 160]: the distance of each window of the edge map `actual`, from 0 to 1.

    The distance is to the same window of whichever start screen is nearest there.
    """
    actual_energy = _average_windows(actual * actual)
    nearest = np.ones_like(actual_energy)
    for expected, expected_energy in _get_start_edges(game):
        product = _average_windows(actual * expected)
        for gain in EDGE_GAINS:
            total_energy = actual_energy + gain**2 * expected_energy
            distances = (total_energy - 2 * gain * product) / (total_energy + NOISE_ENERGY)
            np.minimum(nearest, distances, out=nearest)
    return nearest


def _average_windows(values: np.ndarray) -> np.ndarray:
    return cv2.blur(values[..., 0] + values[..., 1], WINDOW_SIZE)


@cache
def _get_start_edges(game: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the edge map of each distinct start screen, with its energy in each window."""
    screens = {screen.tobytes(): screen for screen in _record_start_screens(game)}
    edge_maps = map(compute_edge_map, screens.values())
    return [(edge_map, _average_windows(edge_map * edge_map)) for edge_map in edge_maps]


def _record_start_screens(game: str) -> Iterator[np.ndarray]:
    """Yield every second screen of each action sequence, until a reward or a lost life."""
    emulator = get_shared_emulator(game)
    sequences = [[action] * MOVE_STEPS for action in emulator.action_set]
    sequences += [[action] + [NOOP] * IDLE_STEPS for action in (NOOP, FIRE)]
    for actions in sequences:
        emulator.restore_state(emulator.initial_state)
        lives = emulator.get_lives()
        for step, action in enumerate(actions):
            reward = emulator.repeat_action(action)
            if step and (reward > 0 or emulator.has_lost_life(lives)):
                break
            if step % 2 == 0:
                yield emulator.get_rgb_screen()
