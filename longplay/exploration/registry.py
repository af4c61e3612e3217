"""The exploration methods that `--method` accepts. This module does not import torch."""

import math
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, NamedTuple

from longplay.common.errors import LongplayError
from longplay.exploration.config import MAX_WEIGHT, CuriousConfig

EnvKind = Literal["bandit", "tabular", "atari", "gymnasium"]
Algorithm = Literal["ppo", "q_learning", "bandit", "goal_conditioned", "go_explore"]


class MethodSpec(NamedTuple):
    algorithm: Algorithm
    """Only the methods that PPO trains can be combined and weighted."""
    factory_name: str = ""
    """What constructs the bonus, as MODULE.NAME in `curiosity`, or the network in `posteriors`."""
    uses_embeddings: bool = False
    """Whether the bonus observes the video embedder's output, which an Atari game then requires."""


CONTROL_METHOD = "none"
METHODS = {
    CONTROL_METHOD: MethodSpec("ppo"),
    "simhash": MethodSpec("ppo", "counts.SimHashBonus"),
    "deephash": MethodSpec("ppo", "counts.AutoencoderHashBonus"),
    "pixels": MethodSpec("ppo", "prediction.PredictionErrorBonus"),
    "autoencoder": MethodSpec("ppo", "prediction.make_autoencoder_bonus"),
    "icm": MethodSpec("ppo", "prediction.make_icm_bonus"),
    "random": MethodSpec("ppo", "prediction.make_random_feature_bonus"),
    "video": MethodSpec("ppo", "prediction.EmbeddingPredictionBonus", uses_embeddings=True),
    "rnd": MethodSpec("ppo", "prediction.RNDBonus"),
    "reachability": MethodSpec("ppo", "reachability.make_logistic_bonus"),
    "reachability-margin": MethodSpec("ppo", "reachability.make_margin_bonus"),
    "reachability-video": MethodSpec("ppo", "reachability.make_tdc_bonus", uses_embeddings=True),
    "reachability-beforehand": MethodSpec("ppo", "reachability.make_frozen_logistic_bonus"),
    "reachability-margin-beforehand": MethodSpec("ppo", "reachability.make_frozen_margin_bonus"),
    "dqn": MethodSpec("q_learning", "QNetwork"),
    "bootstrap": MethodSpec("q_learning", "BootstrappedQNetwork"),
    "ensemble": MethodSpec("q_learning", "EnsembleQNetwork"),
    "dropout": MethodSpec("q_learning", "DropoutQNetwork"),
    "bayes": MethodSpec("q_learning", "BayesianQNetwork"),
    "epsilon-greedy": MethodSpec("bandit"),
    "thompson": MethodSpec("bandit"),
    "goal-return": MethodSpec("goal_conditioned"),
    "go-explore": MethodSpec("go_explore"),
}


def get_method_spec(method: str) -> MethodSpec:
    """Return the table's entry. PPO trains a combination of bonuses, and a user's bonus file."""
    return METHODS.get(method, MethodSpec("ppo"))


def list_methods(algorithm: Algorithm) -> list[str]:
    return [name for name, spec in METHODS.items() if spec.algorithm == algorithm]


def list_built_in_bonuses() -> list[str]:
    return [name for name in list_methods("ppo") if name != CONTROL_METHOD]


def is_user_bonus(name: str) -> bool:
    return name.endswith(".py")


def check_method(
    method: str,
    env_kind: EnvKind,
    config: CuriousConfig,
    has_video: bool = False,
    has_initial_policy: bool = False,
) -> None:
    """Raise LongplayError unless `method` can be trained with the other arguments."""
    names = parse_method(method)
    algorithm = get_method_spec(method).algorithm
    if (env_kind == "bandit") != (algorithm == "bandit"):
        raise LongplayError(
            f"--world bandit requires the method {' or '.join(list_methods('bandit'))}, "
            f"and these run in no other environment; got {method}"
        )
    if algorithm == "go_explore" and env_kind != "tabular":
        alternative = "longplay explore" if env_kind == "atari" else "goal-return"
        raise LongplayError(
            f"the method go-explore runs only in the tabular environments; use {alternative}"
        )
    if algorithm != "ppo" and (has_video or has_initial_policy):
        raise LongplayError(f"{method} accepts no video and no initial policy; only bonuses do")
    if config.network != "dense" and (algorithm != "ppo" or has_video):
        subject = f"{method} with a video" if has_video else method
        raise LongplayError(f"network is {config.network}, but {subject} supports only dense")
    if algorithm != "ppo" and config.rewards not in ("task", "task+curiosity"):
        raise LongplayError(f"{method} is not a bonus, so its rewards cannot be {config.rewards}")
    uses_embeddings = any(get_method_spec(name).uses_embeddings for name in names)
    if env_kind == "atari" and uses_embeddings and not has_video:
        raise LongplayError(
            f"{method} needs the video embedder; pass --embedder to longplay curious, or list the "
            "method under curious.with_video"
        )


def parse_method(method: str) -> dict[str, float]:
    """Return the weight of each name in a method such as `rnd+simhash=0.5+data/mine.py`."""
    weights: dict[str, float] = {}
    for term in method.split("+"):
        name, separator, weight_text = (text.strip() for text in term.partition("="))
        _check_name(name)
        if name in weights:
            raise LongplayError(f"{method} contains {name} twice; list it once, with one weight")
        if get_method_spec(name).algorithm != "ppo" and name != method:
            raise LongplayError(f"{name} is not a bonus, so it cannot be combined or weighted")
        weights[name] = _parse_weight(name, weight_text) if separator else 1.0
    return weights


def list_user_bonus_files(method: str) -> list[Path]:
    """Return the user's bonus files in `method`, and their siblings, which they may import."""
    directories = {Path(name).parent for name in parse_method(method) if is_user_bonus(name)}
    return sorted(path for directory in directories for path in directory.glob("*.py"))


def _check_name(name: str) -> None:
    if is_user_bonus(name):
        if not Path(name).is_file():
            raise LongplayError(f"there is no file {name}")
    elif name not in METHODS:
        if close_names := get_close_matches(name.lower(), METHODS, n=1):
            raise LongplayError(f"there is no method {name!r}; did you mean {close_names[0]}?")
        raise LongplayError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")


def _parse_weight(name: str, text: str) -> float:
    try:
        weight = float(text)
    except ValueError:
        weight = math.nan
    if not 0 <= weight <= MAX_WEIGHT:
        raise LongplayError(
            f"the weight of {name} is {text!r}; expected a number from 0 to {MAX_WEIGHT}"
        )
    return weight
