"""The commands that evaluate embedders, and the paper's profile, each for a few steps."""

import json
from contextlib import chdir
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from torchvision.models import ResNet18_Weights, resnet18

from longplay.embedder.config import EmbedderConfig
from longplay.embedder.metadata import read_embedder_metadata
from longplay.embedder.networks import pretrained
from longplay.envs.emulator import LEFT, NOOP, RIGHT
from longplay.envs.trajectory import make_trajectory, save_trajectory
from longplay.exploration.go_explore.config import ExploreConfig
from longplay.pipeline.operations import compare_embedders
from longplay.pipeline.operations.cycle_command import format_cycle_metrics
from longplay.pipeline.operations.init import init_workspace
from longplay.video.probe import probe_video
from tests.support.commands import get_cli_error, run_command, run_dvc_repro, run_ffmpeg
from tests.support.data import GAME, replace_in_file

OFFLINE_ROWS = [
    name for name in compare_embedders.ROWS if name not in pretrained.PRETRAINED_LOADERS
]


@pytest.fixture(scope="module", autouse=True)
def _reduce_sample_sizes():
    """No test here depends on a classifier's accuracy."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("longplay.embedder.evaluation.classifiers.NUM_TEST_PAIRS", 300)
        monkeypatch.setattr("longplay.embedder.training.baselines.PAPER_BATCH_SIZE", 8)
        yield


def write_trajectory(path, actions):
    save_trajectory(make_trajectory(GAME, actions, score=0, frames_per_action=1), path)
    return path


@pytest.fixture(scope="module")
def other_trajectory_path(tmp_path_factory):
    """A trajectory that shares no content with `capture_path`."""
    path = tmp_path_factory.mktemp("other") / "other.json"
    return write_trajectory(path, ([LEFT] * 10 + [RIGHT] * 10) * 9)


@pytest.fixture(scope="module")
def reencoded_capture_path(capture_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("reencoded") / "copy.mkv"
    run_ffmpeg("-i", capture_path, "-an", "-vf", "scale=400:320,hue=h=90,fps=20", path)
    return path


@pytest.fixture(scope="module")
def embedders_directory(tmp_path_factory):
    """The directory to which `comparison` saves its embedders."""
    return tmp_path_factory.mktemp("embedders")


@pytest.fixture(scope="module")
def comparison(capture_path, embedders_directory, tmp_path_factory):
    workspace = tmp_path_factory.mktemp("comparison")
    init_workspace(workspace, profile="tiny", empty=True)
    for name, (first, second) in {"a.json": (RIGHT, LEFT), "b.json": (LEFT, RIGHT)}.items():
        write_trajectory(workspace / name, [NOOP] * 20 + ([first] * 10 + [second] * 10) * 8)
    with chdir(workspace):
        return compare_embedders.compare_embedders(
            ["a.json", "b.json"],
            training_names=[str(capture_path)],
            rows=",".join(OFFLINE_ROWS),
            steps=3,
            seeds=range(1),
            style_seed=100,
            game=None,
            output_directory=embedders_directory,
            force=False,
        )


def test_comparison_trains_every_row_without_the_query_videos(
    comparison, embedders_directory, capture_path
):
    assert list(comparison["rows"]) == OFFLINE_ROWS
    assert json.loads(json.dumps(comparison))["judged"] == ["a.json", "b.json"]
    for name in ("tcn", "tdc+cmc", "default"):
        metadata = read_embedder_metadata(embedders_directory / f"{name}-0")
        assert list(metadata.videos) == [str(capture_path)]
    cmc_rows = [name for name, metrics in comparison["rows"].items() if metrics.get("cmc")]
    assert cmc_rows == ["cmc", "tdc+cmc", "default"]


def test_comparison_ranks_methods_above_uncropped_pixels(comparison):
    rows = comparison["rows"]
    assert rows["pixels"]["state_match"] > 50 > rows["raw-pixels"]["state_match"]
    for metric in ("p", "p3"):
        for name in rows.keys() - {"raw-pixels", "frame-code"}:
            assert rows[name][metric] > rows["raw-pixels"][metric]
        # Without context, a frame does not show the direction of the player's repeated walk.
        assert rows["default"][metric] > rows["frame-code"][metric]


def test_comparison_table_marks_the_published_results(comparison):
    text = compare_embedders.format_comparison(comparison)
    (line,) = [line for line in text.splitlines() if line.startswith("TDC+CMC")]
    assert line.split()[-2:] == ["44.2", "27.5"]
    assert "on other data" in text


def test_comparison_without_audio_omits_rows_that_need_it(
    run_cli, capture_path, other_trajectory_path, tmp_path
):
    silent_path = tmp_path / "silent.mp4"
    run_ffmpeg("-i", capture_path, "-an", silent_path)
    arguments = [silent_path, other_trajectory_path, "--rows", "pixels,cmc,l3"]
    assert "left out: L3-Net, CMC" in run_cli("compare", "embedders", *arguments)


def test_comparison_rejects_a_query_video_with_training_content(
    run_cli, trajectory_path, reencoded_capture_path
):
    for video in (reencoded_capture_path, trajectory_path):
        arguments = [trajectory_path, video, "--rows", "tdc"]
        assert "both trained and measured" in get_cli_error(
            run_cli, "compare", "embedders", *arguments
        )


def test_comparison_ignores_the_budgets_of_a_paper_workspace(
    capture_path, other_trajectory_path, tmp_path, monkeypatch
):
    init_workspace(tmp_path / "paper", profile="paper", empty=True)
    monkeypatch.chdir(tmp_path / "paper")
    write_control_pairs = Mock()
    monkeypatch.setattr(compare_embedders, "explore_game", Mock())
    monkeypatch.setattr(compare_embedders, "write_control_pairs", write_control_pairs)
    run_comparison = Mock()
    monkeypatch.setattr(compare_embedders, "run_comparison", run_comparison)
    compare_embedders.compare_embedders(
        [str(other_trajectory_path)],
        training_names=[str(capture_path)] * 2,
        rows="default",
        steps=None,
        seeds=range(1),
        style_seed=0,
        game=GAME,
        output_directory=None,
        force=False,
    )
    setup = run_comparison.call_args.args[0]
    assert setup.config == EmbedderConfig()
    assert write_control_pairs.call_args.kwargs["clip_count"] == ExploreConfig().clip_count
    assert len(setup.training_videos) == 1


@pytest.mark.parametrize(("name", "expected_size"), [("dinov2", 8), ("resnet18", 512)])
def test_pretrained_baseline_embeds_each_frame(
    name, expected_size, sample_screens, tmp_path, monkeypatch
):
    # Random weights, saved where each library looks before it downloads.
    if name == "dinov2":
        import transformers

        config = transformers.Dinov2Config(
            hidden_size=8, num_hidden_layers=1, num_attention_heads=1
        )
        transformers.Dinov2Model(config).save_pretrained(tmp_path)
        monkeypatch.setattr(pretrained, "DINOV2_MODEL", tmp_path)
    else:
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        path = tmp_path / "hub/checkpoints" / Path(ResNet18_Weights.IMAGENET1K_V1.url).name
        path.parent.mkdir(parents=True)
        torch.save(resnet18().state_dict(), path)
    frames = np.stack([sample_screens[0], sample_screens[-1], sample_screens[0]])
    first, last, repeated = pretrained.load_pretrained(name)([frames[:1], frames[1:]])
    assert first.shape == (expected_size,)
    assert first == pytest.approx(repeated, abs=1e-5)
    assert first != pytest.approx(last, abs=1e-5)


@pytest.mark.usefixtures("comparison")
def test_cycle_headline_excludes_a_reencoded_training_video(
    embedders_directory, run_cli, reencoded_capture_path, other_trajectory_path
):
    options = ["--embedder", embedders_directory / "default-0", "--json"]
    metrics = json.loads(run_cli("cycle", reencoded_capture_path, other_trajectory_path, *options))
    copy, held_out = metrics["videos"]
    assert (copy["seen_in_training"], held_out["seen_in_training"]) == (True, False)
    assert (metrics["measured_on"], metrics["p"]) == ("held out", held_out["p"])
    assert copy["p"] != held_out["p"]
    assert format_cycle_metrics(metrics).splitlines()[0].endswith("(on held-out videos)")


@pytest.fixture(scope="module")
def special_character_path(capture_path, tmp_path_factory):
    """A silent copy of `capture_path`, with a name that Matplotlib would parse as markup."""
    path = tmp_path_factory.mktemp("special") / r"_$\frac$ é.mp4"
    run_ffmpeg("-i", capture_path, "-an", path)
    return path


@pytest.mark.usefixtures("comparison")
@pytest.mark.parametrize(
    ("embedder", "expected_figures"),
    [
        ("default-0", {"paths", "similarity", "confusion", "saliency"}),
        ("tdc+cmc-0", {"paths", "similarity", "confusion", "saliency"}),
        ("pixels", {"paths", "similarity"}),
    ],
)
def test_cycle_writes_figures_and_aligned_video(
    embedders_directory,
    run_cli,
    capture_path,
    special_character_path,
    tmp_path,
    embedder,
    expected_figures,
):
    options = ["--embedder", embedder if embedder == "pixels" else embedders_directory / embedder]
    run_cli("cycle", special_character_path, capture_path, *options, "--pictures", tmp_path)
    assert {path.stem for path in tmp_path.glob("*.png")} == expected_figures
    assert all(cv2.imread(str(path)).std() > 10 for path in tmp_path.glob("*.png"))
    assert probe_video(tmp_path / "aligned.mp4").duration == pytest.approx(4, abs=0.2)


@pytest.mark.slow
def test_paper_profile_runs_from_videos_to_a_score(other_trajectory_path, capture_path, tmp_path):
    run_command(tmp_path, "longplay", "init", ".", "--profile", "paper", "--empty")
    followed_options = ["--name", "followed", "--role", "follow"]
    run_command(tmp_path, "longplay", "add", other_trajectory_path, *followed_options)
    run_command(tmp_path, "longplay", "add", capture_path, "--name", "other")
    small_budgets = {
        "frames: 100000": "frames: 4000",
        "steps: 200000": "steps: 2",
        "steps: 5000000": "steps: 64",
        "actors: 2": "actors: 1",
        "games: 200": "games: 1",
        "stall_frames: 3600": "stall_frames: 100",
        'methods: ["rnd"]': "methods: []",
    }
    for old_text, new_text in small_budgets.items():
        replace_in_file(tmp_path / "params.yaml", old_text, new_text)
    assert {"score", "report"} <= run_dvc_repro(tmp_path)
    metadata = read_embedder_metadata(tmp_path / "models/embedder")
    assert (metadata.network, list(metadata.videos)) == ("paper", ["other"])
    assert json.loads((tmp_path / "metrics/cycle.json").read_text())["held_out"] == "followed"
    score_metrics = json.loads((tmp_path / "metrics/score.json").read_text())
    assert score_metrics["policy"]["mean"] == 0  # No reward is reachable in 100 frames.
