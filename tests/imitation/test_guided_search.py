"""The guided search on the real game, with a stub embedder that locates the player's red shirt."""

import json
from functools import partial
from itertools import groupby

import numpy as np
import pytest
import torch
from torch.nn.functional import avg_pool2d

from longplay.common.checkpointing import NO_CHECKPOINTS
from longplay.common.executors import LocalPool
from longplay.common.files import read_json, write_record
from longplay.embedder.metadata import EmbedderMetadata
from longplay.embedder.networks.keypoint import EmbedderOutput, KeypointEmbedder
from longplay.embedder.networks.paper import PaperEmbedder
from longplay.embedder.serialization import save_embedder
from longplay.envs.emulator import LEFT, NOOP, get_shared_emulator
from longplay.envs.frames import FRAMES_PER_STEP, STEPS_PER_SECOND
from longplay.envs.trajectory import (
    iterate_step_screens,
    load_trajectory,
    make_trajectory,
    replay_trajectory,
)
from longplay.exploration.go_explore.action_tree import ROOT_NODE
from longplay.exploration.go_explore.atari import explore_game
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.rollout import RolloutContext, replay_cells
from longplay.imitation.beyond.search import continue_beyond
from longplay.imitation.checkpoint_selection import extract_video_checkpoints
from longplay.imitation.guided_search.cells import get_cell_center
from longplay.imitation.guided_search.metrics import compute_route_match
from longplay.imitation.guided_search.progress import (
    GuidedProgress,
    apply_room_exit,
    apply_score_change,
)
from longplay.imitation.guided_search.search import create_guides, run_guided_search
from longplay.imitation.route.geometry import ExitDirection
from longplay.imitation.route.video_route import RouteExtractionError
from longplay.imitation.settings import FollowConfig
from longplay.pipeline.operations import follow
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.manifests import write_manifest
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.encode import write_replay
from longplay.video.probe import probe_video
from longplay.video.shards import Clip, pack_clip, write_shards
from tests.support.commands import get_cli_error
from tests.support.data import GAME, TRAJECTORY_DIRECTORY

FIRST_ROOM = 1


def embed_red_pixels(_, frames):
    red, green, blue = frames.float().unbind(dim=3)
    is_shirt = (red > 1.9 * green) & (red > 1.9 * blue) & (red > 90)
    log_probs = (12 * avg_pool2d(is_shirt.float(), 4).flatten(1).sign()).log_softmax(dim=1)
    ones = torch.ones(len(frames), 1)
    return EmbedderOutput(log_probs, ones, ones, ones[:, 0], ones)


@pytest.fixture(scope="module")
def embedder():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(KeypointEmbedder, "forward", embed_red_pixels)
        yield KeypointEmbedder()


@pytest.fixture(scope="module")
def pool():
    with LocalPool() as pool:
        yield pool


def load_first_room_actions(sample_name):
    """Return a sample's action for each frame, until a second after its last first-room frame."""
    trajectory = load_trajectory(TRAJECTORY_DIRECTORY / f"{sample_name}.json")
    rooms = np.array([emulator.read_room() for emulator in replay_trajectory(trajectory)])
    frame_count = np.flatnonzero(rooms == FIRST_ROOM)[-1] + 60
    return np.repeat(*np.transpose(trajectory.actions))[:frame_count]


@pytest.fixture(scope="module")
def actions_by_door():
    return {
        "left": load_first_room_actions("sample-c"),
        "right": load_first_room_actions("sample-a"),
    }


@pytest.fixture(scope="module")
def screens_by_door(actions_by_door):
    return {
        door: np.stack(list(iterate_step_screens(make_trajectory(GAME, actions, 400, 1))))
        for door, actions in actions_by_door.items()
    }


@pytest.fixture(scope="module")
def cells_by_door(embedder, screens_by_door):
    return {
        door: create_guides(embedder, GAME, [screens])[0]
        for door, screens in screens_by_door.items()
    }


def list_visited_rooms(trajectory):
    rooms = (emulator.read_room() for emulator in replay_trajectory(trajectory))
    return [room for room, _ in groupby(rooms)]


def run_search(pool, archive_path, config, strategy):
    return explore_game(GAME, config, 0, pool, archive_path, strategy=strategy)


def search_route(cells, pool, frames, archive_path=None, shorten=0):
    config = SearchConfig(frames=frames, shorten=shorten)
    return run_guided_search(GAME, [cells], config, partial(run_search, pool, archive_path))


def make_context(cells):
    return RolloutContext(partial(get_shared_emulator, GAME), cells)


def match_actions(cells, step_actions):
    return compute_route_match(cells, make_context(cells), ROOT_NODE.extend(bytes(step_actions)))


@pytest.mark.parametrize(("door", "expected_room"), [("left", 0), ("right", 2)])
def test_search_exits_by_door_in_video(cells_by_door, pool, door, expected_room):
    """Both doors score 300, so each video is the other's control."""
    result = search_route(cells_by_door[door], pool, frames=300_000)
    assert list_visited_rooms(result.trajectory) == [FIRST_ROOM, expected_room]
    assert result.trajectory.score == 400
    assert (result.route_match.followed_percent, result.route_match.divergence_step) == (100, None)
    assert result.search_frame_count < 300_000


def test_unfinished_search_reports_divergence_and_resumes(cells_by_door, pool, tmp_path):
    cells = cells_by_door["left"]
    unfinished = search_route(cells, pool, 8000, tmp_path / "archive")
    match = unfinished.route_match
    assert (unfinished.search_frame_count, match.followed_percent, match.visit_count) == (
        8000,
        0,
        1,
    )
    assert 0 < match.divergence_step < cells.route.segments[0].video_steps[-1]
    assert "first left the route at 1:" in match.format_summary(start_s=60)
    resumed = search_route(cells, pool, 16_000, tmp_path / "archive")
    assert resumed.trajectory == search_route(cells, pool, 16_000).trajectory


@pytest.mark.parametrize(
    ("video_door", "end_frame", "expected_complete", "expected_deviation_count"),
    [
        ("right", None, (True, True, True, True), 0),
        ("right", -50, (True, True, True, False), 0),
        ("left", None, (True, False, False, False), 2),
    ],
)
def test_route_match_credits_only_door_and_end_of_video(
    cells_by_door,
    actions_by_door,
    video_door,
    end_frame,
    expected_complete,
    expected_deviation_count,
):
    step_actions = actions_by_door["right"][:end_frame:FRAMES_PER_STEP].tolist()
    match = match_actions(cells_by_door[video_door], step_actions)
    assert match.is_segment_complete == expected_complete
    assert match.deviation_count == expected_deviation_count


def test_lost_life_is_one_deviation_and_tracking_resumes(cells_by_door):
    cells = cells_by_door["left"]
    fatal_actions = bytes([LEFT] * 14 + [NOOP] * 50)
    match = match_actions(cells, fatal_actions)
    assert (match.deviation_count, match.lost_life_count) == (1, 1)
    *_, (_, last_cell, _, _) = replay_cells(make_context(cells), ROOT_NODE.extend(fatal_actions))
    assert get_cell_center(last_cell) == (76, 76)


def test_score_change_absent_from_video_is_deviation(cells_by_door):
    apply_score = partial(apply_score_change, cells_by_door["left"].route)
    with_key = GuidedProgress(matched_score=100)
    assert apply_score(with_key, 300, (22, 84)) == GuidedProgress(matched_score=400)
    assert apply_score(with_key, 300, (136, 84)).deviation_count == 1
    assert apply_score(with_key, 2000, (22, 84)).deviation_count == 1
    penalized = apply_score(with_key, -1, (80, 84))
    assert penalized.deviation_count == apply_score(penalized, -1, (80, 84)).deviation_count == 1


def test_room_exit_absent_from_video_is_fault(cells_by_door):
    route = cells_by_door["left"].route
    next_room = route.visits[1].room_descriptors[0]

    def exit_room(matched_score, direction, room_descriptor=next_room):
        progress = GuidedProgress(matched_score=matched_score)
        return apply_room_exit(route, progress, direction, (150, 84), room_descriptor)

    assert exit_room(400, ExitDirection.LEFT) == GuidedProgress(visit_index=1)
    assert exit_room(100, ExitDirection.LEFT) == GuidedProgress(visit_index=1, miss_count=1)
    assert exit_room(400, ExitDirection.RIGHT) == GuidedProgress(visit_index=1, deviation_count=1)
    assert exit_room(400, ExitDirection.LEFT, -next_room).is_off_route


@pytest.mark.slow
def test_shortening_keeps_route(cells_by_door, pool):
    search_left = partial(search_route, cells_by_door["left"], pool, frames=300_000)
    baseline = search_left().trajectory
    shortened = search_left(shorten=40_000)
    assert shortened.trajectory.frames <= baseline.frames
    assert len(shortened.trajectory.actions) < len(baseline.actions)
    assert list_visited_rooms(shortened.trajectory) == [FIRST_ROOM, 0]
    assert shortened.route_match.followed_percent == 100


@pytest.mark.slow
def test_search_beyond_uses_every_video_and_exceeds_their_scores(cells_by_door, pool):
    result = search_route(cells_by_door["left"], pool, frames=400_000)
    guides, other_guides = ([cells_by_door[door]] for door in ("left", "right"))
    config = SearchConfig(frames=400_000)
    beyond = continue_beyond(
        result, guides, [other_guides], config, partial(run_search, pool, None)
    )
    metrics = beyond.to_dict()
    assert (metrics["videos"], result.search_frame_count + metrics["frames"]) == (2, 400_000)
    assert metrics["score"] > 400


def test_follow_stage_writes_recovered_and_beyond_trajectories(
    embedder, screens_by_door, empty_workspace, monkeypatch
):
    shard_directory = paths.SHARDS_DIR / "video"
    write_shards(shard_directory, [pack_clip(Clip(screens_by_door["left"][:32]), "png")])
    alignment = AlignmentMetadata(
        screen=(0, 0, 160, 210), start_s=0, end_s=2, match=1, begins="start"
    )
    write_record(shard_directory / paths.ALIGNMENT_FILENAME, alignment)
    for manifest in ("followed", "training"):
        write_manifest(manifest, {"video": ""})
    metadata = EmbedderMetadata(game=GAME, videos={}, videos_with_sound=[])
    save_embedder(embedder, metadata, paths.EMBEDDER_DIR)
    config = FollowConfig(frames=30_000, beyond=True)
    monkeypatch.setattr(follow, "load_config_section", lambda *_: config)
    follow.run_stage(NO_CHECKPOINTS)
    metrics = read_json(paths.METRICS_DIR / "follow.json")
    assert metrics["guided"]["frames"] + metrics["beyond"]["frames"] == config.frames
    for key, path in (
        ("guided", paths.RECOVERED_TRAJECTORY_FILE),
        ("beyond", paths.BEYOND_TRAJECTORY_FILE),
    ):
        assert load_trajectory(path).frames == metrics[key]["run_frames"]


def test_milestones_are_extracted_in_one_pass_over_video(embedder, screens_by_door):
    chunks = iter(np.array_split(screens_by_door["left"], 2))
    milestones = extract_video_checkpoints(embedder, GAME, chunks, spacing=0.9).milestones
    # The stub's embedding is constant, so only pickups and room changes start checkpoints.
    assert milestones.pickup_indices.tolist() == [1, 2]
    assert milestones.pickup_scores.tolist() == [100, 300]
    assert milestones.room_columns.tolist() == [0, 0, 0, -1]


def test_embedder_that_finds_no_player_cannot_guide(screens_by_door, monkeypatch):
    chunks = [screens_by_door["left"][:9]]
    with pytest.raises(RouteExtractionError, match="paper's network"):
        create_guides(PaperEmbedder(), GAME, chunks)
    monkeypatch.setattr(
        KeypointEmbedder, "forward", lambda self, frames: embed_red_pixels(self, 0 * frames)
    )
    with pytest.raises(RouteExtractionError, match="no player"):
        create_guides(KeypointEmbedder(), GAME, chunks)


def test_explore_command_reports_trivial_route(run_cli, embedder, short_trajectory, tmp_path):
    metadata = EmbedderMetadata(game=GAME, videos={}, videos_with_sound=[])
    save_embedder(embedder, metadata, tmp_path / "embedder")
    write_replay(tmp_path / "idle.mp4", short_trajectory)
    output_path = tmp_path / "run.json"
    unguided_command = ["explore", "--out", output_path]
    command = [*unguided_command, "--guide", tmp_path / "idle.mp4", "--frames", 4000]
    command += ["--embedder", tmp_path / "embedder"]
    metrics = json.loads(run_cli(*command, "--json", "--pictures", tmp_path))
    assert (metrics["goes_nowhere"], metrics["followed"], metrics["video_score"]) == (True, 0, 0)
    expected_duration = load_trajectory(output_path).frames / FRAMES_PER_STEP / STEPS_PER_SECOND
    actual_duration = probe_video(tmp_path / "beside.mp4").duration
    assert actual_duration == pytest.approx(expected_duration, abs=0.2)
    assert (tmp_path / "route.png").stat().st_size
    assert not (tmp_path / "stall.png").exists()

    output_path.unlink()
    get_error = partial(get_cli_error, run_cli)
    assert "trained on montezuma_revenge" in get_error(*command, "--game", "pitfall")
    assert "other seeds" in get_error(*command, "--runs", 2)
    assert "add --guide" in get_error(*unguided_command, "--beyond")
    assert "cells guided" in get_error(*unguided_command, "--archive", metrics["archive"])
