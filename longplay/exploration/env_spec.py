"""The environments that `--world` can name."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import NamedTuple

import gymnasium as gym
from ale_py import roms

from longplay.common.errors import LongplayError
from longplay.envs import mazes
from longplay.envs.atari import TimeLimitedAtariVectorEnv
from longplay.envs.frames import DOWNSCALED_SIZE, GRAYSCALE_SIDE, FrameReader, read_downscaled
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG, EmulatorConfig, normalize_game_name
from longplay.envs.gymnasium_env import GymnasiumVectorEnv, make_gymnasium_env
from longplay.envs.interfaces import VectorEnv
from longplay.envs.tabular import TabularMDP, TabularVectorEnv, make_chain
from longplay.exploration.config import CuriousConfig, NetworkName
from longplay.exploration.registry import EnvKind
from longplay.rl.interfaces import ObservationBuilder, Task
from longplay.rl.observations import FlatObservationBuilder, PixelObservationBuilder
from longplay.rl.rewards import compute_clipped_score_reward, compute_score_reward

BANDIT = "bandit"
BANDIT_TOTAL_STEPS = 10_000
TABULAR_TOTAL_STEPS = 150_000


class TabularFamily(NamedTuple):
    """The environments that are named FAMILY or FAMILY:NUMBER."""

    make_mdp: Callable[[int], TabularMDP]
    default_methods: str
    default_number: int = 1
    valid_numbers: range = range(1, 10**6)


TABULAR_FAMILIES = {
    "chain": TabularFamily(make_chain, "dqn,bootstrap,ensemble,dropout,bayes", 30, range(2, 1001)),
    "maze": TabularFamily(mazes.make_maze, "none,simhash,icm,rnd,reachability,goal-return"),
    "slippery-maze": TabularFamily(mazes.make_slippery_maze, "none,rnd,goal-return"),
    "noisy-tv": TabularFamily(mazes.make_noisy_tv_maze, "none,icm,random,reachability"),
    "two-wings": TabularFamily(mazes.make_two_wings_maze, "none,rnd,go-explore"),
}


@dataclass(frozen=True)
class EnvSpec:
    """A picklable description of an environment, from which each worker builds its own."""

    name: str
    network: NetworkName = "dense"
    action_repeat: int = 1
    """In steps. It exceeds 1 only in an Atari game."""
    emulator_config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG

    @property
    def mdp(self) -> TabularMDP | None:
        return _make_mdp(self.name)

    @property
    def is_atari(self) -> bool:
        return self.name in roms.get_all_rom_ids()

    @property
    def kind(self) -> EnvKind:
        if self.name == BANDIT:
            return "bandit"
        if self.mdp:
            return "tabular"
        return "atari" if self.is_atari else "gymnasium"

    @property
    def num_actions(self) -> int:
        return int(self.make_env(1, 0, read_downscaled).action_space.n)

    @property
    def policy_shape(self) -> tuple[int, int]:
        """The observation size and action count. A policy transfers where these are equal."""
        if self.name == BANDIT:
            return 0, 0
        return self.make_observation_builder().size, self.num_actions

    @property
    def default_total_steps(self) -> int:
        if self.name == BANDIT:
            return BANDIT_TOTAL_STEPS
        is_tabular = self.name.partition(":")[0] in TABULAR_FAMILIES
        return TABULAR_TOTAL_STEPS if is_tabular else CuriousConfig().steps

    @property
    def default_methods(self) -> list[str]:
        """The methods that `compare explorers` trains unless others are requested."""
        if family := TABULAR_FAMILIES.get(self.name.partition(":")[0]):
            return family.default_methods.split(",")
        return ["epsilon-greedy", "thompson"] if self.name == BANDIT else ["none", "rnd"]

    def make_env(self, num_envs: int, seed: int, frame_reader: FrameReader) -> VectorEnv:
        if self.mdp:
            return TabularVectorEnv(self.mdp, num_envs, seed)
        if self.is_atari:
            return TimeLimitedAtariVectorEnv(
                self.name, num_envs, seed, frame_reader, self.action_repeat, self.emulator_config
            )
        size = (GRAYSCALE_SIDE, GRAYSCALE_SIDE) if self.network == "nature" else DOWNSCALED_SIZE
        return GymnasiumVectorEnv(self.name, num_envs, seed, size)

    def make_task(
        self, num_envs: int, seed: int, builder: ObservationBuilder | None = None
    ) -> Task:
        builder = builder or self.make_observation_builder()
        reward = compute_clipped_score_reward if self.is_atari else compute_score_reward
        env = self.make_env(num_envs, seed, builder.frame_reader)
        return Task(env, builder, rewards={"task_reward": reward})

    def make_observation_builder(self) -> ObservationBuilder:
        frame = self.make_env(1, 0, read_downscaled).reset()[0]
        is_screen = frame.ndim == 2
        if self.network == "dense":
            # A screen needs two frames to show motion.
            return FlatObservationBuilder(frame.size, stack_size=2 if is_screen else 1)
        if not is_screen:
            raise LongplayError(f"{self.name} has no screen for the nature network; use dense")
        return PixelObservationBuilder()


def parse_env_spec(name: str, config: CuriousConfig, has_video: bool = False) -> EnvSpec:
    """Return the environment `name`, or raise LongplayError if it cannot be made."""
    rom_id = normalize_game_name(name)
    # A versioned id such as ALE/Venture-v5 selects Gymnasium's own environment.
    if rom_id in roms.get_all_rom_ids() and not re.search(r"-v\d+$", name):
        # The checkpoint reward must observe every step.
        action_repeat = 1 if has_video else config.action_repeat
        return EnvSpec(rom_id, config.network, action_repeat, EmulatorConfig(config.action_set))
    env_spec = EnvSpec(name, config.network)
    if name != BANDIT and not env_spec.mdp:
        _check_gymnasium_id(name)
    return env_spec


def _check_gymnasium_id(name: str) -> None:
    try:
        make_gymnasium_env(name).close()
    except (gym.error.UnregisteredEnv, ValueError, TypeError):
        known_names = [BANDIT, *TABULAR_FAMILIES, *roms.get_all_rom_ids(), *gym.registry]
        close_names = get_close_matches(name, known_names, n=1)
        hint = f" (did you mean {close_names[0]}?)" if close_names else ""
        raise LongplayError(
            f"there is no environment {name!r}{hint}; choose {', '.join(TABULAR_FAMILIES)}, "
            f"{BANDIT}, an ale-py game or a Gymnasium id"
        ) from None
    except (gym.error.Error, ImportError) as error:
        raise LongplayError(f"Gymnasium cannot make {name}: {error}") from None


@cache
def _make_mdp(name: str) -> TabularMDP | None:
    family_name, separator, number = name.partition(":")
    if not (family := TABULAR_FAMILIES.get(family_name)):
        return None
    if not separator:
        return family.make_mdp(family.default_number)
    if not (number.isdecimal() and len(number) < 9 and int(number) in family.valid_numbers):
        raise LongplayError(
            f"the number after {family_name}: is {number!r}; expected an integer from "
            f"{family.valid_numbers[0]} to {family.valid_numbers[-1]:,}"
        )
    return family.make_mdp(int(number))
