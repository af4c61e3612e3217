"""The report's diagnosis, charts and size limits. test_pipeline.py opens a report in a browser."""

import base64
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml

from longplay.common.files import write_csv
from longplay.envs.games import BENCHMARK_GAMES
from longplay.pipeline.profiles import PipelineConfig, format_params
from longplay.pipeline.progress_distribution import ProgressDistribution
from longplay.pipeline.report import media
from longplay.pipeline.report.charts import Sparkline, plot_curves
from longplay.pipeline.report.diagnosis import compute_achieved_fraction, summarize_run
from longplay.pipeline.report.formatting import (
    format_frame_count,
    format_inline_code,
    format_time,
    format_video_source,
)
from longplay.pipeline.report.metrics import (
    AgentMetrics,
    GuidedSearchMetrics,
    RunMetrics,
    compute_frame_budgets,
    convert_to_video_times,
)
from longplay.pipeline.report.page import collect_ppo_diagnostics
from longplay.pipeline.report.published import get_published_scores
from longplay.pipeline.workspace.paths import FOLLOW_RESULTS_DIR, PLOTS_DIR, TIME_MATCHES_FILENAME
from longplay.pipeline.workspace.video_list import VideoEntry
from longplay.rl.config import DIAGNOSTIC_COLUMNS
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.probe import probe_video
from tests.support.commands import run_ffmpeg
from tests.support.data import REPOSITORY_ROOT


def make_agent_metrics(scores, furthest_indices):
    """Return the metrics of an agent on a route of 101 points, 0.25 s apart."""
    progress = ProgressDistribution(
        times_s=[index / 4 for index in range(101)], furthest=furthest_indices
    )
    return AgentMetrics(
        scores,
        "sticky",
        no_reward_timeout_frames=3600,
        training_frames=1_600_000,
        progress=progress,
    )


ALIGNMENT = AlignmentMetadata(
    screen=(0, 0, 160, 210), start_s=0, end_s=25, match=0.9, begins="start"
)
COMPLETE_SEARCH = GuidedSearchMetrics(
    followed_percent=100,
    lost_at_s=None,
    video_has_no_progress=False,
    score=2500,
    video_score=2500,
    frame_count=200_000,
    frame_budget=1_500_000,
)
LOST_SEARCH = replace(COMPLETE_SEARCH, followed_percent=12.5, lost_at_s=83.9, score=100)
SUCCESSFUL_AGENT = make_agent_metrics([2500, 2500, 1000], [100, 100, 60])
STALLED_AGENT = make_agent_metrics([0, 100, 200], [9, 27, 40])
GOOD_RUN = RunMetrics(
    video_name="run",
    alignment=ALIGNMENT,
    has_tiny_budgets=False,
    guided_search=COMPLETE_SEARCH,
    imitating_agent=SUCCESSFUL_AGENT,
    robust_agent=SUCCESSFUL_AGENT,
)
SINGLE_POINT_PROGRESS = ProgressDistribution(times_s=[0], furthest=[0])
WEAK_ALIGNMENT = ALIGNMENT.model_copy(update={"match": 0.7})


def get_findings(metrics):
    return [cause.finding for cause in summarize_run(metrics).causes]


def test_reach_fractions_count_points_up_to_furthest_except_skipped():
    progress = ProgressDistribution(times_s=[0, 1, 2, 3, 4], furthest=[3, 0, 1, 3])
    assert progress.reach_fractions.tolist() == [1, 0.75, 0.5, 0.5, 0]
    assert (progress.median_index, progress.progress_fraction, progress.is_stalled) == (
        3,
        0.75,
        True,
    )
    assert progress.select_preview_indices(count=2, radius=1) == [0, 2, 3, 4]
    skipping = progress.model_copy(update={"skip_counts": [0, 1, 2, 0, 0]})
    assert skipping.reach_fractions.tolist() == [1, 0.5, 0, 0.5, 0]
    assert not SINGLE_POINT_PROGRESS.is_stalled


def test_good_run_has_no_causes_or_warnings():
    summary = summarize_run(replace(GOOD_RUN, alignment=WEAK_ALIGNMENT))
    assert (summary.grade, summary.causes, summary.warnings) == ("good", [], [])
    assert summary.evidence == (
        "The robustified agent averages 2,000 points over 3 episodes. The video shows 2,500."
    )


@pytest.mark.parametrize(
    ("mean_score", "grade"), [(2000, "good"), (1999, "partial"), (625, "partial"), (624, "poor")]
)
def test_grade_depends_on_fraction_of_video_score(mean_score, grade):
    assert (
        summarize_run(replace(GOOD_RUN, robust_agent=make_agent_metrics([mean_score], [100]))).grade
        == grade
    )


def test_achieved_fraction_uses_route_without_video_score():
    guided_search = replace(LOST_SEARCH, followed_percent=50, score=4000, video_score=None)
    assert (
        compute_achieved_fraction(replace(GOOD_RUN, guided_search=guided_search))
        == 0.5 * 2000 / 4000
    )


@pytest.mark.parametrize(
    ("can_read_game_score", "expected_cause"),
    [(False, "cannot read this game's score"), (True, "hidden or illegible")],
)
def test_grade_is_unknown_without_video_score(can_read_game_score, expected_cause):
    guided_search = replace(COMPLETE_SEARCH, score=75, video_score=None)
    metrics = replace(
        GOOD_RUN, guided_search=guided_search, robust_agent=make_agent_metrics([75], [100])
    )
    summary = summarize_run(replace(metrics, can_read_game_score=can_read_game_score))
    assert summary.headline == "Whether the agent has learned the video's route is unknown."
    assert expected_cause in summary.evidence


def test_headline_states_missing_gates():
    assert summarize_run(replace(GOOD_RUN, lacks_gates=True)).headline == (
        "The checkpoint reward had no room or pickup gates. "
        "The agent has learned the video's route."
    )


def test_headline_states_fallback_and_grades_imitating_agent():
    guided_search = replace(LOST_SEARCH, followed_percent=0)
    metrics = replace(
        GOOD_RUN,
        guided_search=guided_search,
        imitating_agent=STALLED_AGENT,
        robust_source="explore",
        fallback="Why.",
    )
    assert (
        summarize_run(metrics).headline
        == "Why. The imitating agent has not learned the video's route."
    )


def test_grade_uses_video_score_without_guided_search():
    metrics = replace(
        GOOD_RUN,
        guided_search=None,
        imitating_agent=make_agent_metrics([400], [100]),
        unguided_video_score=2500,
    )
    assert (compute_achieved_fraction(metrics), summarize_run(metrics).grade) == (0.16, "poor")


def test_budgets_include_embedder_training_frames():
    config = PipelineConfig.model_validate(yaml.safe_load(format_params("pitfall", "quick")))
    explore_metrics = {"search": {"frames": 800_000}, "control_pairs": {"frames": 700_000}}
    budgets = compute_frame_budgets(config, GOOD_RUN, explore_metrics)
    actual = {name: sum(budget.values()) for name, budget in budgets.items()}
    assert actual == {
        "guided_search": 1_700_000,
        "beyond": 0,
        "robust": 3_300_000,
        "imitating": 3_100_000,
    }
    metrics = replace(GOOD_RUN, beyond={"frames": 1_000_000})
    assert (
        sum(compute_frame_budgets(config, metrics, explore_metrics)["robust"].values()) == 4_300_000
    )


def test_imitating_agent_is_primary_only_without_guided_search():
    expected_finding = (
        "The imitating agent stalls at checkpoint 27, 0:06 in the video: "
        "1 of 3 episodes gets further."
    )
    summary = summarize_run(replace(GOOD_RUN, imitating_agent=STALLED_AGENT))
    assert (summary.grade, [warning.finding for warning in summary.warnings]) == (
        "good",
        [expected_finding],
    )
    # The robustified agent then learned from the unguided search, not from the video.
    unguided = replace(GOOD_RUN, imitating_agent=STALLED_AGENT, guided_search=None)
    assert (compute_achieved_fraction(unguided), get_findings(unguided)) == (
        0.27,
        [expected_finding],
    )


def test_agent_that_skips_to_last_checkpoint_gets_warning():
    (warning,) = summarize_run(
        replace(GOOD_RUN, imitating_agent=make_agent_metrics([400], [100]))
    ).warnings
    assert "scores only 400 points" in warning.finding


def test_grade_is_poor_for_checkpoints_without_points():
    metrics = replace(GOOD_RUN, guided_search=None, imitating_agent=make_agent_metrics([0], [100]))
    assert summarize_run(metrics).grade == "poor"
    assert "yet scores no points" in get_findings(metrics)[0]


@pytest.mark.parametrize(
    ("overrides", "expected_finding"),
    [
        (
            {"has_tiny_budgets": True, "guided_search": LOST_SEARCH, "alignment": WEAK_ALIGNMENT},
            "the tiny profile",
        ),
        (
            {"guided_search": LOST_SEARCH, "alignment": WEAK_ALIGNMENT},
            "alignment of run is doubtful: its screen",
        ),
        ({"guided_search": LOST_SEARCH, "stalled_at_s": 5}, "lost the route at 1:23 in the video"),
        (
            {"guided_search": replace(COMPLETE_SEARCH, video_has_no_progress=True)},
            "shows no progress",
        ),
        ({"guided_search": replace(COMPLETE_SEARCH, score=400)}, "only 400 of its 2,500 points"),
        # The search followed the whole video, so the alignment is not a cause.
        ({"stalled_at_s": 61.5, "alignment": WEAK_ALIGNMENT}, "stalled at 1:01 in the video"),
        (
            {"robust_source": "beyond", "beyond": {"score": 9000}},
            "as far as 0:06 in the trajectory",
        ),
        ({}, "robustified agent gets as far as 0:06 in the video"),
        (
            {"robust_agent": replace(STALLED_AGENT, progress=None)},
            "scores 100 of its demonstration's 2,500",
        ),
        (
            {
                "guided_search": replace(COMPLETE_SEARCH, score=2000),
                "robust_agent": make_agent_metrics([1600], [100]),
            },
            "No one stage",
        ),
        (
            {
                "guided_search": None,
                "imitating_agent": replace(STALLED_AGENT, progress=SINGLE_POINT_PROGRESS),
            },
            "only one checkpoint",
        ),
    ],
)
def test_earliest_failure_is_first_cause(overrides, expected_finding):
    assert (
        expected_finding
        in get_findings(replace(GOOD_RUN, **{"robust_agent": STALLED_AGENT} | overrides))[0]
    )


def test_remedy_is_more_frames_only_if_budget_was_used():
    for frame_count, expected_remedy in (
        (1_500_000, "`follow.frames`: all 1.5M"),
        (900_000, "another `seed`"),
    ):
        metrics = replace(
            GOOD_RUN,
            robust_agent=STALLED_AGENT,
            guided_search=replace(LOST_SEARCH, frame_count=frame_count),
        )
        assert expected_remedy in summarize_run(metrics).causes[0].remedy


def test_trajectory_times_are_converted_to_video_times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matches = [(0, 30), (4, 38), (5, 99)]
    write_csv(
        FOLLOW_RESULTS_DIR / TIME_MATCHES_FILENAME,
        [{"run_s": trajectory_s, "video_s": video_s} for trajectory_s, video_s in matches],
    )
    assert convert_to_video_times([0, 1, 7]) == [30, 32, 99]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("https://me:key@cdn.example/key/my%20run.mp4?sig=key#key", "my run.mp4, from cdn.example"),
        ("https://cdn.example/share/key", "from cdn.example"),
        ("https://cdn.example/a.mp4;session=key.1x", "from cdn.example"),
        ("https://www.youtube.com/watch?si=key&v=abc", "www.youtube.com/watch?v=abc"),
        ("/home/me/work/data/run.mp4", "run.mp4"),
        ("data/runs/a.json", "simulated from a.json"),
    ],
)
def test_video_source_label_omits_private_parts(source, expected):
    assert format_video_source(VideoEntry(source=source)) == expected


def test_times_counts_and_code_are_formatted():
    assert [format_time(6.9), format_time(3725)] == ["0:06", "1:02:05"]
    assert [format_frame_count(count) for count in (4000, 450_000, 10_000_000)] == [
        "4,000",
        "0.45M",
        "10M",
    ]
    assert format_inline_code("<b> `<i>`") == "&lt;b&gt; <code>&lt;i&gt;</code>"


def test_published_scores_match_docs():
    rows = [get_published_scores(game) for game in BENCHMARK_GAMES]
    docs = (REPOSITORY_ROOT / "docs/results.md").read_text()
    for index in range(4):
        scores = " | ".join(
            f"{game_rows[index].score:,}" for game_rows in rows if index < len(game_rows)
        )
        assert f"{rows[0][index].protocol}` | {scores} |".removeprefix("` ") in docs
    assert get_published_scores("pong") == []


def test_ppo_diagnostics_are_collected_only_from_curves_that_have_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(PLOTS_DIR / "robustify.csv", [{"steps": 10, "score": 0, "entropy": 2}])
    rows = [
        {
            "steps": steps,
            **dict.fromkeys(DIAGNOSTIC_COLUMNS, 7),
            "approx_kl": approx_kl,
            "episode_length": "",
        }
        for steps, approx_kl in [(10, 0.01), (20, ""), (30, 0.05), (40, 0.02)]
    ]
    write_csv(PLOTS_DIR / "imitate.csv", rows)
    diagnostics = collect_ppo_diagnostics()
    assert list(diagnostics) == ["imitate"]
    assert diagnostics["imitate"]["approx_kl"] == Sparkline("25.0,100 75.0,0 100.0,75", 0.01, 0.02)
    assert diagnostics["imitate"]["entropy"].points == "25.0,50 50.0,50 75.0,50 100.0,50"
    assert diagnostics["imitate"]["episode_length"] is None


def test_curve_is_drawn_across_empty_cells():
    sparse = {"steps": np.array([1, 2, 3]), "score": np.array([0, np.nan, 5])}
    dense = {"steps": np.array([1, 3]), "score": np.array([0, 5])}
    labels = {"score": "points"}
    assert plot_curves(sparse, "steps", labels) == plot_curves(dense, "steps", labels)


def decode_data_uri(uri):
    return base64.b64decode(uri.partition(",")[2])


def test_image_is_downscaled_to_size_limit(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(400, 800, 3), dtype=np.uint8)
    cv2.imwrite(str(path := tmp_path / "noise.png"), noise)
    assert decode_data_uri(media.encode_image(path, 10**7)) == path.read_bytes()
    assert 10_000 < len(decode_data_uri(media.encode_image(path, 30_000))) <= 30_000
    smallest = np.frombuffer(decode_data_uri(media.encode_image(path, 1)), np.uint8)
    assert cv2.imdecode(smallest, cv2.IMREAD_COLOR).shape == (80, 160, 3)


def test_long_video_is_truncated_to_size_limit_deterministically(tmp_path, monkeypatch):
    monkeypatch.setattr(media, "MAX_VIDEO_DURATION_S", 5)
    sources = ["-f", "lavfi", "-i", "testsrc2=328x220:15:8", "-f", "lavfi", "-i", "sine=d=8"]
    run_ffmpeg(*sources, "-preset", "ultrafast", path := tmp_path / "long.mp4")
    video = media.encode_video(path, 50_000)
    assert video == media.encode_video(path, 50_000)
    assert video.truncation_s == pytest.approx((5, 8), abs=0.1)
    assert (tmp_path / "small.mp4").write_bytes(decode_data_uri(video.uri)) <= 50_000
    downscaled = probe_video(tmp_path / "small.mp4")
    assert (downscaled.duration, downscaled.has_audio) == (pytest.approx(5, abs=0.1), True)
