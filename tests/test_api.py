"""`longplay.api`, mostly through the examples in docs/python.md."""

import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from longplay import api
from tests.support.commands import get_cli_error, run_command
from tests.support.data import REPOSITORY_ROOT

DOCUMENTATION = (REPOSITORY_ROOT / "docs/python.md").read_text()
SEARCH_EXAMPLE, VIDEO_EXAMPLE, CURIOSITY_EXAMPLE = re.findall(
    r"```python\n(.+?)```", DOCUMENTATION, re.DOTALL
)


@pytest.fixture(autouse=True)
def _enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_example(capsys):
    """A function that runs an example and returns the lines of its standard output."""

    def execute_source(source):
        exec(source, {"__name__": "__main__"})
        return capsys.readouterr().out.splitlines()

    return execute_source


def test_search_example_prints_verified_scores(run_example):
    lines = run_example(SEARCH_EXAMPLE)
    trajectory = api.load_run("run.json")
    episode = api.load_run(Path("game.json"))
    assert trajectory.score > 0
    assert lines == [
        f"search score: {trajectory.score}",
        f"policy score: {api.replay('game.json'):.1f}",
        f"played by an agent for {episode.game}",
    ]


def test_video_example_prints_screen_embeddings_and_cycles(run_example, capture_path):
    for name in ("my-run.mp4", "another-run.mp4"):
        shutil.copy(capture_path, name)
    with tarfile.open(REPOSITORY_ROOT / "tests/stored/formats-1.tar.xz") as archive:
        embedder = (member for member in archive if member.name.startswith("embedder/"))
        archive.extractall("models", embedder, filter="data")
    screen, embeddings, cycles = run_example(VIDEO_EXAMPLE)
    assert re.fullmatch(r"screen: \((-?[\d.]+(, |\))){4}", screen)
    assert re.fullmatch(r"embeddings: \(4[4-6], 512\) from 1\.0", embeddings)
    # Both files are the same video.
    assert float(cycles.removeprefix("P of plain pixels: ")) > 90
    assert not list(Path().glob("*.png"))


def test_curiosity_example_matches_command(run_example, run_cli):
    _, bonus, error = run_example(CURIOSITY_EXAMPLE)
    options = "--method", "simhash", "--steps", 2048, "--entropy", 0.02, "--seed", 1, "--json"
    assert bonus == f"simhash covers: {json.loads(run_cli('curious', *options))['coverage']}"
    assert error.endswith("did you mean simhash?")


@pytest.mark.parametrize(
    ("call", "command"),
    [
        (lambda: api.explore("run.txt"), "explore --out run.txt"),
        (lambda: api.explore("a.json", game="pang"), "explore --out a.json --game pang"),
        (lambda: api.explore("a.json", beyond=True), "explore --out a.json --beyond"),
        (lambda: api.explore("a.json", cells="no.py:f"), "explore --out a.json --cells no.py:f"),
        (lambda: api.replay(Path("absent.json")), "replay absent.json"),
        (lambda: api.robustify("absent.json", "agent"), "robustify absent.json --out agent"),
        (lambda: api.load_agent("absent"), "play absent"),
        (lambda: api.play("absent", protocol="lucky"), "play absent --protocol lucky"),
        (lambda: api.curious(hold=99), "curious --hold 99"),
        (lambda: api.curious(ppo={"epocs": 2}), "curious --ppo epocs=2"),
        (lambda: api.inspect("absent.mp4"), "inspect absent.mp4"),
        (lambda: api.embed("a.mp4", start="1m"), "embed a.mp4 --out a.npz --start 1m"),
        (lambda: api.cycle("one.mp4"), "cycle one.mp4"),
    ],
)
def test_error_message_matches_command(run_cli, call, command):
    with pytest.raises(api.LongplayError) as error_info:
        call()
    assert f"longplay: {error_info.value}" == get_cli_error(run_cli, *command.split())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.explore("a.json", seed=-1), "seed is -1"),
        (lambda: api.explore("a.json", runs=0), "runs is 0"),
        (lambda: api.play("agent", episodes=10**9), "episodes is 1000000000"),
        (lambda: api.robustify([], "agent"), "at least one trajectory"),
        (lambda: api.curious(steps=0), "steps is 0"),
        (lambda: api.curious(entropi=1), "did you mean entropy"),
    ],
)
def test_invalid_argument_is_rejected(call, message):
    with pytest.raises(api.LongplayError, match=message):
        call()


def test_replay_error_names_file_with_wrong_score(short_trajectory):
    api.save_run(short_trajectory.model_copy(update={"score": 5}), "wrong.json")
    with pytest.raises(api.LongplayError, match=r"wrong\.json: the trajectory claims 5 points"):
        api.replay("wrong.json")


def test_ppo_overrides_change_training_alike_in_api_and_command(run_cli):
    default = api.curious("maze", "simhash", steps=4096)
    overridden = api.curious(
        "maze", "simhash", steps=4096, ppo={"learning_rate": 0.05, "epochs": 2}
    )
    options = "--method simhash --steps 4096 --ppo learning_rate=0.05 --ppo epochs=2 --json"
    command_metrics = json.loads(run_cli("curious", *options.split()))
    del command_metrics["seconds"]
    assert command_metrics == overridden.figures != default.figures


def test_documentation_lists_every_public_name():
    assert [name for name in api.__all__ if not re.search(rf"`{name}[(`]", DOCUMENTATION)] == []


def test_search_and_replay_do_not_import_torch(trajectory_path):
    script = "import sys; sys.modules['torch'] = None; from longplay import api"
    script += "; import longplay.pipeline.operations.explore_command"
    script += f"; print(api.replay({str(trajectory_path)!r}))"
    assert run_command(".", sys.executable, "-c", script).stdout == "0\n"
