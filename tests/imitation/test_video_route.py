"""Extraction of a route from synthetic player detections and score readings."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longplay.imitation.guided_search.cells import GuidedCells
from longplay.imitation.guided_search.metrics import RouteMatchMetrics
from longplay.imitation.guided_search.search import compute_guide_digest
from longplay.imitation.route.from_video import extract_video_route
from longplay.imitation.route.geometry import ExitDirection
from longplay.imitation.route.player import PlayerColorDetector
from longplay.imitation.route.video_events import (
    detect_scene_changes,
    read_video_score,
    select_best_episode,
)
from longplay.imitation.route.video_route import RouteExtractionError
from longplay.imitation.route.video_tracking import CELL_CENTERS, VideoDetections, track_player
from longplay.video.score_ocr import UNKNOWN_SCORE
from longplay.visualization.routes import CUT_COLOR, PICKUP_COLOR, select_route_tiles
from tests.support.data import GAME


def make_path(room, *corners, score=0, speed_px=4):
    """Return rows of (room, x, y, score) along straight lines between `corners`."""
    rows = [(room, *corners[0], score)]
    for start, end in pairwise(corners):
        step_count = max(round(np.hypot(*np.subtract(start, end)) / speed_px), 1)
        positions = np.linspace(start, end, step_count + 1)[1:]
        rows += [(room, *position, score) for position in positions]
    return rows


def make_pickup_path(speed_px=4):
    """Return a path to a pickup on the left, and then through the right exit."""
    return (
        make_path(0, (80, 80), (20, 80), speed_px=speed_px)
        + make_path(0, (20, 80), (156, 80), score=100, speed_px=speed_px)
        + make_path(1, (4, 80), (60, 80), score=100, speed_px=speed_px)
    )


def extract_route(rows, speed_px=4, keeps_detours=False):
    rooms, xs, ys, scores = np.array(rows).T
    descriptors = np.eye(8, dtype=np.float32)[rooms.astype(int)]
    video = VideoDetections(
        video_steps=np.arange(len(rows)),
        positions=np.column_stack([xs, ys]),
        room_descriptors=descriptors,
        scene_embeddings=descriptors,
        changed_fractions=0.7 * (np.diff(rooms, prepend=rooms[0]) != 0),
        lag_2_changed_fractions=0.7 * (rooms != rooms[(np.arange(len(rows)) - 2).clip(min=0)]),
        scores=scores.astype(int),
        speed_px=speed_px,
    )
    return extract_video_route(video, select_best_episode(video.scores, GAME), keeps_detours)


def summarize_visits(route):
    return [
        (visit.entry_direction, [segment.pickup_score for segment in visit.segments[:-1]])
        for visit in route.visits
    ]


def compute_length_px(route):
    return sum(segment.remaining_px[0] for segment in route.segments)


def make_complete_match(route, **fields):
    """Return the metrics of a trajectory that passes every waypoint."""
    return RouteMatchMetrics(
        route=route,
        is_segment_complete=(True,) * len(route.segments),
        waypoint_count=sum(len(segment.video_steps) for segment in route.segments),
        deviation_count=0,
        lost_life_count=0,
        visit_count=len(route.visits),
        divergence_step=None,
        stall_step=None,
        matched_steps=np.zeros((1, 2)),
        **fields,
    )


@pytest.mark.parametrize("speed_px", [2, 4, 20])
def test_route_keeps_detour_to_pickup_at_any_speed(speed_px):
    route = extract_route(make_pickup_path(speed_px), speed_px)
    assert summarize_visits(route) == [(ExitDirection.OTHER, [100]), (ExitDirection.RIGHT, [])]
    assert compute_length_px(route) == pytest.approx(60 + 136 + 56, abs=12)


@pytest.mark.parametrize(
    "loop",
    [
        make_path(0, (80, 80)) * 50,
        make_path(0, (80, 80), (80, 160), (140, 160), (80, 160), (80, 80)),
        make_path(0, (80, 80), (80, 170)) + make_path(0, (80, 170)) * 20,
        make_path(0, (80, 80), (156, 80))
        + make_path(2, (4, 80), (90, 80), (4, 80))
        + make_path(0, (156, 80), (80, 80)),
    ],
    ids=["idling", "detour", "death", "other room"],
)
def test_loop_without_pickup_is_removed_and_drawn_as_cut(loop):
    rows = loop + make_pickup_path()
    actual = extract_route(rows)
    expected = extract_route(make_pickup_path())
    assert summarize_visits(actual) == summarize_visits(expected)
    assert compute_length_px(actual) == pytest.approx(compute_length_px(expected), abs=4)
    tiles = select_route_tiles(actual, len(rows))
    assert [tile.step < len(loop) for tile in tiles if tile.color == CUT_COLOR] == [True]
    assert [tile.caption for tile in tiles if tile.color == PICKUP_COLOR] == ["+100"]


@pytest.mark.parametrize(
    ("before_wrap", "expected_visit_count"),
    [(make_path(0, (130, 80)) * 9, 1), (make_path(0, (130, 80), (150, 80)), 2)],
    ids=["respawn", "identical room"],
)
def test_wrap_starts_visit_only_if_player_walked_out(before_wrap, expected_visit_count):
    rows = make_path(0, (4, 80), (130, 80)) + before_wrap + make_path(0, (4, 80), (60, 80))
    assert len(extract_route(rows).visits) == expected_visit_count


@pytest.mark.parametrize(("next_room", "expected_visit_count"), [(1, 2), (0, 1)])
def test_blank_frame_starts_visit_only_if_another_room_follows(next_room, expected_visit_count):
    rows = make_path(0, (20, 80), (80, 80)) + make_path(7, (80, 80))
    rows += make_path(next_room, (80, 80), (140, 80))
    assert len(extract_route(rows, keeps_detours=True).visits) == expected_visit_count


def test_path_that_ends_in_fall_is_extended_to_exit():
    route = extract_route(make_path(0, (80, 80), (80, 170)) + make_path(1, (4, 80), (60, 80)))
    assert route.visits[1].entry_direction == ExitDirection.RIGHT
    _, cost_to_go = route.segments[0].find_best_waypoint((156, 80))
    assert cost_to_go == 0


@pytest.mark.parametrize("final_room", [0, 2])
def test_route_uses_best_of_several_episodes(final_room):
    worse = make_path(0, (80, 80), (80, 120))
    worse += make_path(final_room, (80, 120), (80, 170), score=60)
    route = extract_route(worse + make_pickup_path() + worse)
    assert (route.score, route.episode_steps.start) == (100, len(worse))
    assert summarize_visits(route) == summarize_visits(extract_route(make_pickup_path()))


def test_route_without_pickup_or_room_change_is_trivial():
    assert extract_route(make_path(0, (80, 80), (80, 170), (20, 170))).is_trivial
    assert not extract_route(make_pickup_path()).is_trivial


def test_route_that_scores_only_in_final_steps_is_not_trivial():
    route = extract_route(make_path(0, (80, 80), (20, 80)) + make_path(0, (20, 80), score=100) * 2)
    assert (route.score, route.is_trivial) == (100, False)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 159), st.integers(50, 190), st.integers(0, 2)),
        min_size=1,
    )
)
def test_waypoints_are_chronological_for_any_detections(rows):
    route = extract_route([(0, 80, 80, 0), *((*row[:3], 100 * row[3]) for row in rows)])
    video_steps = np.concatenate([segment.video_steps for segment in route.segments])
    assert (np.diff(video_steps) >= 0).all()


def test_guide_digest_matches_stored_archives():
    detector = PlayerColorDetector(color=70, y_scale=1.0, offset=(0.5, -2.0))
    cells = GuidedCells(extract_route(make_pickup_path()), detector)
    assert compute_guide_digest(cells) == "2de38b04fa7f5ce2"


@pytest.mark.parametrize(
    ("trajectory_score", "expected_percent"), [(2675, 100), (2140, 100), (75, 2.8), (-5, 0)]
)
def test_followed_percent_is_capped_by_low_score(trajectory_score, expected_percent):
    route = replace(extract_route(make_pickup_path()), score=2675)
    match = make_complete_match(route, trajectory_score=trajectory_score)
    assert match.followed_percent == expected_percent
    assert ("2 of 2 room visits" in match.format_summary(start_s=0)) == (expected_percent == 100)


@pytest.mark.parametrize(
    ("rows", "expected_percent"),
    [(make_pickup_path(), None), (make_path(0, (80, 80), (20, 80)), 0)],
)
def test_metrics_claim_nothing_if_score_is_unreadable(rows, expected_percent):
    route = extract_route([(*row[:3], UNKNOWN_SCORE) for row in rows])
    match = make_complete_match(route, trajectory_score=75, has_score_font=False)
    metrics = match.to_dict(start_s=0)
    assert (metrics["followed"], metrics["rooms_followed"]) == (expected_percent, None)
    assert not metrics["goes_nowhere"]
    assert "cannot read this game's score" in match.format_summary(start_s=0)


def test_pickups_exclude_ocr_errors_and_penalties():
    readings = [2000, 2080, 2000, UNKNOWN_SCORE, 1990, 5990, 5890, 5990]
    scores = np.repeat(readings, [20, 1, 9, 5, 9, 9, 2, 9])
    assert select_best_episode(scores, "pitfall") == (range(64), {44: 4000}, 3990)
    assert select_best_episode(np.full(30, UNKNOWN_SCORE), GAME) == (range(30), {}, None)


def test_pickups_exclude_retakes_and_final_step():
    scores = np.repeat([0, 100, 400, 100, 400, 8400], [10, 10, 10, 10, 10, 1])
    assert select_best_episode(scores, GAME) == (range(51), {10: 100, 40: 300}, 8400)


def test_episode_ends_at_pickup_in_final_steps():
    scores = np.repeat([0, 100, 400], [10, 10, 3])
    assert select_best_episode(scores, GAME) == (range(21), {10: 100}, 400)


def test_episode_already_in_progress_is_never_selected():
    scores = np.repeat([100, 3100, 0, 100], 10)
    assert select_best_episode(scores, GAME) == (range(20, 40), {30: 100}, 100)
    with pytest.raises(RouteExtractionError, match="begins with 100 points"):
        select_best_episode(np.repeat([100, 400], 10), GAME)


@given(st.lists(st.sampled_from([UNKNOWN_SCORE, 0, 100, 180, 400]), min_size=1, max_size=40))
def test_pickups_are_positive_and_inside_episode_for_any_scores(scores):
    episode = select_best_episode(np.array([0, *scores]), GAME)
    assert episode.steps
    assert all(step in episode.steps and score > 0 for step, score in episode.pickups.items())


def test_video_score_is_read_without_embedder(sample_screens):
    chunks = [np.stack(sample_screens[:-2:8])]
    assert read_video_score(GAME, chunks) == 500
    assert read_video_score("ms_pacman", chunks) is None


def test_scene_change_is_detected_only_if_permanent():
    assert detect_scene_changes(np.eye(2)[[0] * 30 + [1] * 2 + [0] * 30 + [1] * 30]) == [62]
    assert detect_scene_changes(np.eye(2)[[0, 1]]) == []


def test_track_ignores_single_outlier_and_follows_persistent_jump():
    xs = [100, 108, 116, 20, 132, 140, 148, *[4] * 5]
    distances = np.linalg.norm(CELL_CENTERS - np.array([(x, 84) for x in xs])[:, None], axis=2)
    positions, is_visible = track_player(-distances.astype(np.float32), speed_px=8)
    assert np.flatnonzero(~is_visible).tolist() == [3]
    assert positions[is_visible, 0] == pytest.approx(np.delete(xs, 3), abs=1)
