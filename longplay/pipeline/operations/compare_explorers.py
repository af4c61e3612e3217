"""Comparing exploration methods over several seeds."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch

from longplay.common.errors import LongplayError
from longplay.common.files import check_directory_unused, write_json
from longplay.common.progress import hide_progress_bars, make_progress_bar
from longplay.exploration.config import DEFAULT_NUM_SEEDS, CuriousConfig
from longplay.exploration.curiosity.combine import load_bonus_specs
from longplay.exploration.env_spec import EnvSpec, parse_env_spec
from longplay.exploration.registry import CONTROL_METHOD, check_method, get_method_spec
from longplay.exploration.train import MIN_REWARDED_RETURN, ExplorationResult, train_explorer
from longplay.pipeline.operations.curious import format_metric_value, parse_overrides
from longplay.pipeline.runtime.output_guard import OutputGuard
from longplay.pipeline.runtime.pools import open_pool
from longplay.pipeline.tables import format_table
from longplay.visualization.exploration import write_exploration_figures


class Trial(NamedTuple):
    env_spec: EnvSpec
    method: str
    config: CuriousConfig
    seed: int
    pretraining_env_spec: EnvSpec | None
    """Where the policy is first trained, on the intrinsic reward alone."""

    @property
    def label(self) -> str:
        if self.pretraining_env_spec:
            return f"{self.method}, from {self.pretraining_env_spec.name}"
        return self.method


def compare_explorers(
    env_name: str,
    methods: Sequence[str] | None,
    overrides: Mapping[str, Any],
    *,
    num_seeds: int = DEFAULT_NUM_SEEDS,
    seed: int = 0,
    pretraining_env_name: str | None = None,
    output_directory: Path | None = None,
    pool_kind: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Train each method on one core per seed, write the figures, and return the summary.

    With `pretraining_env_name`, each bonus is trained both from scratch and after pretraining.
    """
    config = parse_overrides(env_name, overrides).model_copy(update={"num_workers": 1})
    env_spec = parse_env_spec(env_name, config)
    requested_methods = env_spec.default_methods if methods is None else methods
    methods = list(dict.fromkeys(method.strip() for method in requested_methods))
    for method in methods:
        check_method(method, env_spec.kind, config)
        if _has_bonuses(method):
            # Report an error in a user's file before any method trains.
            load_bonus_specs(method)
    pretraining_specs: list[EnvSpec | None] = [None]
    if pretraining_env_name:
        pretraining_spec = parse_env_spec(pretraining_env_name, config)
        if pretraining_spec.policy_shape != env_spec.policy_shape:
            raise LongplayError(
                f"the observation size and action count are {pretraining_spec.policy_shape} in "
                f"{pretraining_env_name}, but {env_spec.policy_shape} in {env_name}"
            )
        pretraining_specs.append(pretraining_spec)
    output_directory = output_directory or _find_unused_directory(env_name)
    check_directory_unused(output_directory, force)

    trials = [
        Trial(env_spec, method, config, trial_seed, spec)
        for method in methods
        for spec in (pretraining_specs if _has_bonuses(method) else [None])
        for trial_seed in range(seed, seed + num_seeds)
    ]
    results = _run_trials(trials, pool_kind)
    comparison = {
        "world": env_name,
        "steps": config.steps,
        "seeds": num_seeds,
        "rows": {label: _summarize_seeds(seed_results) for label, seed_results in results.items()},
        "out": str(output_directory),
    }
    with OutputGuard(["compare explorers", trials], force).protect_directory(output_directory):
        write_json(output_directory / "figures.json", comparison)
        write_exploration_figures(output_directory, env_spec, results, "maps.png")
    return comparison


def _has_bonuses(method: str) -> bool:
    return get_method_spec(method).algorithm == "ppo" and method != CONTROL_METHOD


def _find_unused_directory(env_name: str) -> Path:
    stem = re.sub(r"\W+", "-", env_name)
    directories = (Path("explorers") / f"{stem}-{number}" for number in count(1))
    return next(directory for directory in directories if not directory.exists())


def _run_trials(
    trials: Sequence[Trial], pool_kind: str | None
) -> dict[str, list[ExplorationResult]]:
    results: dict[str, list[ExplorationResult]] = {trial.label: [] for trial in trials}
    with open_pool(pool_kind) as pool, make_progress_bar("compare", len(trials), "runs") as bar:
        for trial, result in zip(trials, pool.map(_run_trial, trials), strict=True):
            results[trial.label].append(result)
            bar.update()
    return results


def _run_trial(trial: Trial) -> ExplorationResult:
    torch.set_num_threads(1)
    # One CUDA context per core would fill the GPU, and results would depend on the node.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    hide_progress_bars()
    env_spec, method, config, seed, pretraining_spec = trial
    policy = None
    if pretraining_spec:
        pretraining_config = config.model_copy(
            update={"steps": pretraining_spec.default_total_steps, "rewards": "curiosity"}
        )
        policy = train_explorer(pretraining_spec, method, pretraining_config, seed).policy
    result = train_explorer(env_spec, method, config, seed, initial_policy=policy)
    return replace(result, policy=None)


def _summarize_seeds(results: Sequence[ExplorationResult]) -> dict[str, Any]:
    """Return the median of each metric that all seeds have, and each seed's metrics as `runs`."""
    runs = [result.get_timed_metrics() for result in results]
    names = [name for name in runs[0] if all(name in metrics for metrics in runs)]
    return {
        **{name: median(metrics[name] for metrics in runs) for name in names},
        "seeds_rewarded": sum(metrics["best_return"] >= MIN_REWARDED_RETURN for metrics in runs),
        "runs": runs,
    }


def format_comparison(comparison: Mapping[str, Any]) -> str:
    """Return a table of the metrics that all methods have, and of each bonus's lift."""
    rows = comparison["rows"]
    names = [
        name
        for name in next(iter(rows.values()))
        if name not in ("steps", "runs", "rewarded")
        and not name.endswith(("_lift", "_bonus"))
        and all(name in row for row in rows.values())
    ]
    table_rows = []
    for method, row in rows.items():
        coverages = [metrics["coverage"] for metrics in row["runs"]]
        lifts = [f"{value:.1f}" for name, value in row.items() if name.endswith("_lift")]
        cells = [format_metric_value(row[name]) for name in names]
        lift_cell = ", ".join(lifts) if lifts else "-"
        table_rows.append([method, f"{min(coverages)} to {max(coverages)}", *cells, lift_cell])
    headings = ["method", "coverage\nrange", *(name.replace("_", "\n") for name in names), "lift"]
    subtitle = f"medians of {comparison['seeds']} seeds" if comparison["seeds"] > 1 else "one seed"
    paragraphs = [
        f"{comparison['world']}, {comparison['steps']:,} steps: {subtitle}",
        format_table(headings, table_rows),
    ]
    if "go-explore" in rows:
        paragraphs.append("The return of go-explore is a search score, with state restores.")
    return "\n\n".join([*paragraphs, f"The figures are in {comparison['out']}"])
