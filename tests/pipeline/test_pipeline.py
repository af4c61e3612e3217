"""The whole pipeline under DVC, on the tiny profile."""

import json
import shutil
import sys
from urllib.parse import quote

import numpy as np
import pytest
import yaml
from playwright.sync_api import sync_playwright

from longplay.common.checkpointing import NO_CHECKPOINTS
from longplay.common.files import write_json
from longplay.envs.trajectory import load_trajectory, verify_trajectory
from longplay.imitation.agents import load_agent
from longplay.pipeline.operations import STAGES, report
from longplay.pipeline.report.page import MAX_BYTES
from longplay.pipeline.runtime.fingerprint import compute_code_fingerprint
from longplay.pipeline.workspace.paths import METRICS_DIR, PARAMS_FILE
from longplay.video.probe import probe_video
from tests.support.commands import run_command, run_dvc_repro, run_ffmpeg
from tests.support.data import CUSTOM_BONUS_SOURCE, GAME, REPOSITORY_ROOT, replace_in_file
from tests.support.kills import OUTPUT_DIRECTORIES, read_workspace_files

# The stages of each pair are in one module, and so have one code fingerprint.
SCORE_STAGES = {"score", "score-robust"}
CURIOUS_STAGES = {"curious", "curious-video"}
AGENT_STAGES = {"robustify", "imitate"} | SCORE_STAGES
STAGES_AFTER_ALIGN = {
    "roles",
    "train-embedder",
    "cycle",
    "checkpoints",
    "follow",
    "report",
} | AGENT_STAGES


def build_workspace(directory, trajectory_path):
    run_command(directory.parent, "longplay", "init", directory, "--profile", "tiny", "--empty")
    run_command(
        directory, "longplay", "add", trajectory_path, "--name", "first", "--role", "follow"
    )
    return run_dvc_repro(directory)


@pytest.fixture(scope="module")
def completed_workspace(trajectory_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("completed") / "my café"
    expected = {"check", "fetch@first", "align@first", "explore", "curious@rnd"}
    assert build_workspace(directory, trajectory_path) == expected | STAGES_AFTER_ALIGN
    return directory


@pytest.fixture
def workspace(completed_workspace, tmp_path, monkeypatch):
    """A copy of `completed_workspace`, as the current directory."""
    directory = shutil.copytree(completed_workspace, tmp_path / "copy", symlinks=True)
    monkeypatch.chdir(directory)
    return directory


def test_second_repro_runs_only_check(completed_workspace):
    assert run_dvc_repro(completed_workspace) == {"check"}


@pytest.mark.slow
def test_same_seed_gives_identical_files(completed_workspace, trajectory_path, tmp_path):
    build_workspace(tmp_path / "again", trajectory_path)
    expected = read_workspace_files(completed_workspace)
    actual = read_workspace_files(tmp_path / "again")
    assert [name for name in expected if actual[name] != expected[name]] == []


def test_deleted_outputs_are_restored_from_cache(workspace):
    before = read_workspace_files(workspace)
    for name in OUTPUT_DIRECTORIES:
        shutil.rmtree(workspace / name)
    assert run_dvc_repro(workspace) == {"check"}
    assert read_workspace_files(workspace) == before


def test_ppo_param_change_reruns_only_imitation_stages(workspace):
    params = yaml.safe_load(PARAMS_FILE.read_text())
    params["ppo"]["clip"] = 0.001
    PARAMS_FILE.write_text(yaml.safe_dump(params))
    assert run_dvc_repro(workspace) == {"check", "imitate", "score", "report"}


def test_added_video_reruns_only_its_own_and_dependent_stages(workspace, run_cli, capture_path):
    run_cli("add", capture_path, "--name", "second", "--role", "test")
    assert run_dvc_repro(workspace) == {
        "check",
        "fetch@second",
        "align@second",
        "roles",
        "cycle",
        "report",
    }
    cycle = json.loads((workspace / "metrics/cycle.json").read_text())
    # The capture shows the trajectory of the training video.
    assert (cycle["seen_in_training"], cycle["held_out"]) == ("first second", "none")
    assert cycle["emulator_runs_as_partners"] == 1

    replace_in_file(workspace / "data/demos.yaml", "role: test", "role: train")
    assert run_dvc_repro(workspace, "train-embedder") == {"check", "roles", "train-embedder"}


def test_custom_cell_function_edit_changes_explore_fingerprint(workspace, run_cli):
    def read_fingerprint():
        run_cli("stage", "check")
        return (workspace / ".longplay/fingerprints/code/explore").read_text()

    replace_in_file(workspace / "params.yaml", "cells: pixels", "cells: data/own.py:cell")
    (workspace / "data/own.py").write_text("def cell(ale): return ale.getRAM()[42]")
    before = read_fingerprint()
    replace_in_file(workspace / "data/own.py", "42", "43")
    assert read_fingerprint() != before


def test_added_explorers_rerun_no_other_stage(workspace, run_cli):
    (workspace / "data/mine.py").write_text(CUSTOM_BONUS_SOURCE)
    replace_in_file(workspace / "params.yaml", '["rnd"]', "[rnd, data/mine.py=0.5]")
    replace_in_file(
        workspace / "params.yaml",
        "with_video: []",
        "with_video: [video+reachability-video+simhash]",
    )
    video_stage = "curious-video@video+reachability-video+simhash"
    assert run_dvc_repro(workspace) == {"check", "curious@data/mine.py=0.5", video_stage, "report"}
    assert "simhash, with the video" in (workspace / "report/index.html").read_text()
    assert load_agent(workspace / "models" / video_stage.replace("@", "/")).game == GAME
    fingerprint = workspace / ".longplay/fingerprints/methods/data/mine.py=0.5"
    before = fingerprint.read_text()
    replace_in_file(workspace / "data/mine.py", "1 /", "2 /")
    run_cli("stage", "check")
    assert fingerprint.read_text() != before


def test_misspelled_param_stops_repro_in_check(workspace):
    replace_in_file(workspace / "params.yaml", "seed: 0", "seed: 1")
    replace_in_file(workspace / "params.yaml", "  protocol:", "  protocl:")
    result = run_command(workspace, "dvc", "repro", check=False)
    assert "score.protocl is unknown" in result.stderr
    assert result.stdout.count("Running stage") == 1


def test_dvc_shows_metrics_and_plots(completed_workspace):
    metrics = run_command(completed_workspace, "dvc", "metrics", "show").stdout
    assert all(
        name in metrics
        for name in ("embedder.p3", "pixels.p3", "policy.mean", "robust.mean", "explorer.coverage")
    )
    plots = json.loads(run_command(completed_workspace, "dvc", "plots", "show", "--json").stdout)
    assert "errors" not in plots
    assert {"Video reward", "Game score", "Embedder losses"} <= plots["data"].keys()
    assert probe_video(completed_workspace / "results/agent.mp4").has_audio
    assert probe_video(completed_workspace / "results/explore/best.mp4").has_audio


HTML_FILENAME = '"><img><b>{{7*7}}' + "w" * 80 + "<script>alert(1).mp4"
LOAD_MEDIA_SCRIPT = """async () => {
    document.querySelectorAll("details").forEach(details => details.open = true);
    const images = [...document.images], videos = [...document.querySelectorAll("video")];
    await Promise.all(images.map(image => image.decode()));
    await Promise.all(videos.map(video => { video.muted = true; return video.play(); }));
    return [images.map(image => image.naturalWidth), videos.map(video => video.videoWidth)];
}"""


def test_report_is_self_contained_in_browser(workspace, tmp_path, monkeypatch):
    source = json.dumps(f"https://me:hunter2@videos.invalid/{quote(HTML_FILENAME)}?token=hunter2")
    (workspace / "data/demos.yaml").write_text(
        f"demos: {{first: {{source: {source}, role: follow}}}}"
    )
    # With these limits, one video is downscaled and truncated.
    max_bytes = (workspace / "results/agent.mp4").stat().st_size - 1
    monkeypatch.setitem(MAX_BYTES, "other_video", max_bytes)
    monkeypatch.setattr("longplay.pipeline.report.media.MAX_VIDEO_DURATION_S", 1)
    report.run_stage(NO_CHECKPOINTS)
    report_path = (workspace / "report/index.html").rename(tmp_path / "sent.html")
    assert "hunter2" not in report_path.read_text()
    assert str(tmp_path) not in report_path.read_text()

    requests = []
    console_messages = []
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        # A request that the Content-Security-Policy blocks appears only on the console.
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(report_path.as_uri())
        image_widths, video_widths = page.evaluate(LOAD_MEDIA_SCRIPT)
        for width in (375, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        text = page.inner_text("body")
        script_count = page.locator("script").count()
    assert [url for url in requests if not url.startswith("data:")] == [report_path.as_uri()]
    assert (console_messages, script_count) == ([], 0)
    assert len(image_widths) > 15
    # The narrowest is the contact sheet of a single half-size checkpoint.
    assert min(image_widths) >= 80
    assert len(video_widths) == 3
    assert min(video_widths) == 324
    assert HTML_FILENAME in text
    assert text.index("has not learned") < text.index("tiny profile") < text.index("37,233")
    assert "approx_kl" in text
    assert "Only the first 0:01 of 0:03" in text


def test_report_accepts_0_8_results_without_robustified_agent(workspace):
    write_json(METRICS_DIR / "robustify.json", {"robustify": {"source": "explore", "frames": 0}})
    write_json(METRICS_DIR / "score-robust.json", {"robust": {"games": 0}})
    report.run_stage(NO_CHECKPOINTS)
    html = (workspace / "report/index.html").read_text()
    assert "This run: imitating" in html
    assert "This run: robustified" not in html


def test_video_file_and_its_shards_give_same_embeddings(workspace, run_cli, tmp_path):
    run_ffmpeg("-i", "work/videos/first/first.mp4", "-vf", "tpad=48", tmp_path / "padded.mp4")
    videos = {
        "name": "first",
        "file": "work/videos/first/first.mp4",
        "padded": tmp_path / "padded.mp4",
    }
    for key, video in videos.items():
        run_cli("embed", video, "--out", tmp_path / f"{key}.npz")
    from_shards, from_file, padded = (np.load(tmp_path / f"{key}.npz") for key in videos)
    assert from_shards["embeddings"].shape == (60, 512)
    assert np.array_equal(from_shards["embeddings"], from_file["embeddings"])
    assert from_shards["times"] == pytest.approx(np.arange(60) / 15)
    assert padded["times"] == pytest.approx(from_shards["times"] + 2, abs=0.07)


@pytest.mark.parametrize("agent", ["imitation", "robust", "curious/rnd"])
def test_agent_plays_from_its_directory_alone(
    completed_workspace, run_cli, tmp_path, monkeypatch, agent
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(completed_workspace / "models" / agent, tmp_path / "agent")
    command = ["play", "agent", "--episodes", 2, "--runs", "games", "--json"]
    metrics = json.loads(run_cli(*command))
    trajectories = [load_trajectory(path) for path in sorted((tmp_path / "games").iterdir())]
    assert [trajectory.score for trajectory in trajectories] == metrics["scores"]
    assert trajectories[0].actions != trajectories[1].actions
    for trajectory in trajectories:
        verify_trajectory(trajectory)


def test_workspace_of_version_0_2_still_runs(workspace, run_cli):
    """That version stored no classifier heads, no `network` or `losses` key, and fewer params."""
    for directory in (workspace / "models/embedder", workspace / "models/imitation"):
        (directory / "classifiers.safetensors").unlink(missing_ok=True)
        record = json.loads((directory / "embedder.json").read_text())
        del record["network"], record["losses"]
        (directory / "embedder.json").write_text(json.dumps(record))
    replace_in_file(workspace / "params.yaml", "  network:", "  # network:")
    for key in ("memory_gb", "cells", "selection", "return_by", "batch", "shorten", "runs"):
        replace_in_file(workspace / "params.yaml", f"  {key}:", f"  # {key}:")
    before = json.loads((workspace / "metrics/cycle.json").read_text())
    for stage in ("check", "cycle", "score"):
        run_cli("stage", stage)
    assert json.loads((workspace / "metrics/cycle.json").read_text()) == before


def test_embedder_trains_without_video_dependencies(workspace):
    block_imports = (
        "import sys; sys.modules.update(dict.fromkeys(['ale_py', 'ffmpeg', 'dvc', 'yt_dlp']))"
    )
    before = read_workspace_files(workspace)
    shutil.rmtree(workspace / "models/embedder")
    script = f"{block_imports}; from longplay.cli.main import main; main()"
    run_command(
        workspace, sys.executable, "-c", script, "stage", "train-embedder", env={"PATH": ""}
    )
    assert read_workspace_files(workspace) == before


@pytest.mark.parametrize(
    ("file", "added_line", "expected_stages"),
    [
        ("rl/ppo.py", "X = 1", {"robustify", "imitate"} | CURIOUS_STAGES),
        ("rl/networks.py", "X = 1", AGENT_STAGES | CURIOUS_STAGES),
        ("exploration/curiosity/combine.py", "X = 1", CURIOUS_STAGES),
        ("rl/ppo.py", "# A comment.", set()),
        ("video/alignment/screen_detection.py", "X = 1", {"align", "report"}),
        ("embedder/augment.py", "X = 1", {"train-embedder"}),
        ("visualization/routes.py", "X = 1", {"follow"}),
        (
            "imitation/observations/embedding.py",
            "X = 1",
            {"imitate"} | SCORE_STAGES | CURIOUS_STAGES,
        ),
        ("imitation/trackers/route.py", "X = 1", {"robustify"} | SCORE_STAGES),
    ],
)
def test_code_edit_changes_only_fingerprints_of_importing_stages(
    tmp_path, file, added_line, expected_stages
):
    package = shutil.copytree(REPOSITORY_ROOT / "longplay", tmp_path / "longplay")
    with (package / file).open("a") as source:
        source.write(added_line + "\n")
    changed_stages = {
        stage
        for stage, (module, _) in STAGES.items()
        if compute_code_fingerprint(module, package) != compute_code_fingerprint(module)
    }
    assert changed_stages == expected_stages


def test_template_edit_changes_code_fingerprint(tmp_path):
    (package := tmp_path / "longplay").mkdir()
    digests = set()
    for name in ("page.py", "page.html", "page.css"):
        (package / name).write_text("edited")
        digests.add(compute_code_fingerprint("longplay.page", package))
    assert len(digests) == 3


def test_code_edit_reruns_only_affected_stages(workspace, tmp_path):
    package = shutil.copytree(REPOSITORY_ROOT / "longplay", tmp_path / "site" / "longplay")
    env = {"PYTHONPATH": str(package.parent)}
    assert run_dvc_repro(workspace, env=env) == {"check"}
    replace_in_file(
        package / "embedder/evaluation/neighbors.py", "BLOCK_ROWS = 1024", "BLOCK_ROWS = 512"
    )
    replace_in_file(package / "video/download.py", '"retries": 10', '"retries": 6')
    assert run_dvc_repro(workspace, env=env) == {"check", "cycle"}
