"""The action set, the screen mode and score penalties reach the code that uses the emulator."""

import json

import pytest

from longplay import api
from longplay.common.errors import LongplayError
from longplay.common.executors import InProcessPool
from longplay.envs.emulator import Emulator
from longplay.exploration.config import CuriousConfig
from longplay.exploration.control_pairs import write_control_pairs
from longplay.exploration.env_spec import parse_env_spec
from longplay.exploration.go_explore.atari import explore_game
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.rollout import SearchRollout
from longplay.exploration.go_explore.trajectories import select_distinct_best
from tests.support.data import GAME


def test_best_trajectory_with_step_penalties_is_longest_until_an_episode_finishes():
    search = explore_game("skiing", SearchConfig(frames=4000), 0, InProcessPool())
    archive = search.archive
    ((actions, _),) = select_distinct_best(archive, 1)
    assert len(actions) == max(entry.node.step_count for entry in archive.entries) >= 50

    for step_count, score in ((900, -6000), (600, -4000)):
        finished = SearchRollout(bytes(step_count), {}, [], died=True, score_delta=score)
        archive.add_rollout(archive.entries[0], finished, search.context.cells)
    assert select_distinct_best(archive, 1) == [(bytes(600), -4000)]


@pytest.mark.parametrize(("action_set", "expected_count"), [("reduced", 8), ("full", 18)])
def test_action_set_sets_action_count(action_set, expected_count):
    env_spec = parse_env_spec("Pitfall!", CuriousConfig(action_set=action_set))
    assert (env_spec.name, env_spec.num_actions) == ("pitfall", expected_count)


def test_control_pairs_use_action_set_of_search(tmp_path, monkeypatch):
    pool = InProcessPool()
    search = explore_game(GAME, SearchConfig(frames=1000, action_set="full"), 0, pool)
    executed_actions = set()
    run_frames = Emulator.run_frames

    def record_actions(emulator, actions):
        executed_actions.update(actions)
        return run_frames(emulator, actions)

    monkeypatch.setattr(Emulator, "run_frames", record_actions)
    write_control_pairs(tmp_path, search, 2, 0, pool)
    assert executed_actions - set(Emulator(GAME).action_set)


@pytest.mark.slow
def test_start_from_preserves_screen_mode_and_checks_action_set(tmp_path):
    first_directory = tmp_path / "first"
    second_directory = tmp_path / "second"
    options = {"steps": 1, "actors": 1}
    api.curious("breakout", "none", out=first_directory, **options)
    metadata_path = first_directory / "agent.json"
    metadata = json.loads(metadata_path.read_text())
    metadata_path.write_text(json.dumps(metadata | {"screen_mode": "last_frame"}))
    api.curious("breakout", "none", start_from=first_directory, out=second_directory, **options)
    assert json.loads((second_directory / "agent.json").read_text())["screen_mode"] == "last_frame"
    with pytest.raises(LongplayError, match="needs --action-set reduced"):
        api.curious("breakout", "none", start_from=first_directory, action_set="full", **options)
