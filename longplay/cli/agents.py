"""Commands that search for trajectories, and that train and evaluate agents."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from longplay.cli import options
from longplay.cli.options import FROM_CONFIG
from longplay.common.errors import LongplayError
from longplay.common.process import start_fork_server
from longplay.pipeline import arguments

ActionSetName = Annotated[str, Option(help="reduced, or full for all 18 actions.")]
PPOAssignments = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Override a PPO hyperparameter, as in epochs=2. Repeatable."),
]
EnvName = Annotated[
    str,
    Option(
        help="The environment: maze[:LEVEL], slippery-maze, noisy-tv, two-wings, chain[:LENGTH], "
        "bandit, an ale-py game or a Gymnasium id."
    ),
]
Steps = Annotated[int | None, Option(min=1, help="Training steps. Default: by the environment.")]
Rewards = Annotated[str, Option(help="task, task+curiosity, terminal+curiosity or curiosity.")]
BonusWeight = Annotated[float, Option(help="The weight of the intrinsic rewards.")]
Entropy = Annotated[float, Option(help="The weight of PPO's entropy bonus.")]
Epsilon = Annotated[float, Option(help="The random action probability of dqn and epsilon-greedy.")]
# For a flag, Typer would show the default in the signature, and not the one from the config.
TerminalOnLifeLoss = Annotated[
    bool, Option(show_default=False, help="Whether a lost life is terminal. By default, it is.")
]
ActionRepeat = Annotated[int, Option(help="The action repeat in an Atari game, in steps.")]
NetworkName = Annotated[str, Option(help="dense (an MLP), or for frames nature (a slower CNN).")]


def explore_game(
    context: Context,
    out: Annotated[Path, Option(metavar="RUN.json", help="The file for the best trajectory.")],
    game: options.Game = None,
    guide: Annotated[
        str | None, Option(metavar="VIDEO", help="Follow this video: a file, or a workspace name.")
    ] = None,
    embedder: Annotated[
        Path | None, Option(metavar="PATH", help="For --guide. Default: the workspace's.")
    ] = None,
    beyond: Annotated[
        bool, Option("--beyond", help="With --guide, then search for a higher score.")
    ] = False,
    cells: Annotated[
        str | None,
        Option(
            help="pixels, dynamic, domain, ram, ram:ADDRESSES or FILE.py:FUNCTION.",
            show_default="pixels; for --beyond, domain if the game has those",
        ),
    ] = None,
    frames: Annotated[int, Option(min=1000, help="The total frame budget.")] = FROM_CONFIG,
    until_score: Annotated[int | None, Option(min=1, help="Stop early at this score.")] = None,
    selection: Annotated[str, Option(help="Cell selection: frontier or paper.")] = FROM_CONFIG,
    return_by: Annotated[str, Option(help="Return to cells by restore or replay.")] = FROM_CONFIG,
    batch: Annotated[int, Option(help="Rollouts per round; one or more per core.")] = FROM_CONFIG,
    shorten: Annotated[int, Option(min=0, help="Extra frames for shortening.")] = FROM_CONFIG,
    runs: Annotated[
        int, Option(min=1, help="Distinct trajectories: RUN.json, RUN-2.json, …")
    ] = arguments.DEFAULT_TRAJECTORY_COUNT,
    archive: Annotated[
        Path | None,
        Option(metavar="FILE", help="The archive to save and resume. Default: beside RUN.json."),
    ] = None,
    pictures: Annotated[
        Path | None, Option(metavar="DIR", help="Write a room map, curves and a video here.")
    ] = None,
    pool: options.PoolName = None,
    action_set: ActionSetName = FROM_CONFIG,
    seed: options.Seed = arguments.DEFAULT_SEED,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Search a game with Go-Explore, on all cores. The same command resumes the search."""
    from longplay import api
    from longplay.pipeline.operations.explore_command import list_trajectory_paths

    start_time = time.perf_counter()
    result = api.explore(**options.get_api_arguments(context))
    metrics = result.figures | {"seconds": round(time.perf_counter() - start_time, 1)}
    paths = ", ".join(map(str, list_trajectory_paths(out, len(result.runs))))
    text = (
        f"Score {result.score}; {result.cells} cells and {result.rooms} rooms in "
        f"{result.frames:,} frames. Wrote {paths}\n{result.verdict}"
    )
    options.print_result(metrics, text.rstrip(), as_json)


def robustify_trajectories(
    runs: Annotated[list[Path], Argument(metavar="RUN.json ...")],
    out: Annotated[Path, Option(metavar="DIR", help="A new directory for the agent.")],
    steps: Annotated[
        int, Option(min=1, help="The training budget, in steps of four frames.")
    ] = arguments.DEFAULT_ROBUSTIFY_STEPS,
    method: Annotated[str, Option(help="auto, route or backward.")] = FROM_CONFIG,
    actors: Annotated[int, Option(help="Rollout worker processes.")] = FROM_CONFIG,
    action_set: ActionSetName = FROM_CONFIG,
    ppo: PPOAssignments = None,
    seed: options.Seed = arguments.DEFAULT_SEED,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Train a policy for a stochastic environment from demonstration trajectories."""
    start_fork_server()
    from longplay.pipeline.operations.robustify import train_robust_agent

    start_time = time.perf_counter()
    overrides = {"steps": steps, "method": method, "actors": actors, "action_set": action_set}
    ppo_overrides = _parse_ppo_assignments(ppo)
    metrics, verdict = train_robust_agent(runs, out, overrides, ppo_overrides, seed, force=force)
    metrics["seconds"] = round(time.perf_counter() - start_time, 1)
    text = f"{verdict}\nWrote {out}; evaluate it with longplay play."
    options.print_result(metrics, text, as_json)


def train_curious_agent(
    context: Context,
    world: EnvName = FROM_CONFIG,
    method: Annotated[
        str, Option(help="none, rnd, icm, bootstrap, goal-return…, FILE.py, or a sum: rnd+icm=0.5.")
    ] = FROM_CONFIG,
    steps: Steps = None,
    rewards: Rewards = FROM_CONFIG,
    bonus_weight: BonusWeight = FROM_CONFIG,
    entropy: Entropy = FROM_CONFIG,
    epsilon: Epsilon = FROM_CONFIG,
    fears_death: TerminalOnLifeLoss = FROM_CONFIG,
    hold: ActionRepeat = FROM_CONFIG,
    network: NetworkName = FROM_CONFIG,
    actors: Annotated[int, Option(help="Rollout workers for an Atari game.")] = FROM_CONFIG,
    embedder: Annotated[Path | None, Option(help="Observe through this embedder.")] = None,
    checkpoints: Annotated[
        Path | None, Option(help="Add the reward for these video checkpoints.")
    ] = None,
    start_from: Annotated[
        Path | None, Option(metavar="DIR", help="Initialize the policy from this agent.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new output directory.")] = None,
    action_set: ActionSetName = FROM_CONFIG,
    ppo: PPOAssignments = None,
    seed: options.Seed = arguments.DEFAULT_SEED,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Train one agent with an exploration method, such as an intrinsic reward."""
    start_fork_server()
    from longplay.pipeline.operations import curious as operation

    result = operation.train_curious_agent(
        world,
        method,
        _get_curious_overrides(context) | {"ppo": _parse_ppo_assignments(ppo)},
        seed=seed,
        embedder_directory=embedder,
        checkpoints_path=checkpoints,
        initial_agent_directory=start_from,
        output_directory=out,
        force=force,
    )
    metrics = result.get_timed_metrics()
    output_note = f"\nWrote {out}" if out else ""
    options.print_result(metrics, operation.format_metrics(metrics) + output_note, as_json)


def compare_explorers(
    context: Context,
    world: EnvName = FROM_CONFIG,
    methods: Annotated[
        str | None, Option(metavar="A,B", help="As for curious. Default: by the environment.")
    ] = None,
    seeds: Annotated[int, Option(min=1, max=1000, help="Seeds per method.")] = FROM_CONFIG,
    steps: Steps = None,
    trained_on: Annotated[
        str | None,
        Option(metavar="WORLD", help="Also run each bonus after pretraining in this environment."),
    ] = None,
    rewards: Rewards = FROM_CONFIG,
    bonus_weight: BonusWeight = FROM_CONFIG,
    entropy: Entropy = FROM_CONFIG,
    epsilon: Epsilon = FROM_CONFIG,
    fears_death: TerminalOnLifeLoss = FROM_CONFIG,
    hold: ActionRepeat = FROM_CONFIG,
    network: NetworkName = FROM_CONFIG,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new directory. Default: explorers/WORLD-N.")
    ] = None,
    pool: options.PoolName = None,
    action_set: ActionSetName = FROM_CONFIG,
    seed: options.Seed = arguments.DEFAULT_SEED,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Compare exploration methods over seeds: a table, curves with confidence bands, and maps."""
    from longplay.pipeline.operations import compare_explorers as operation

    comparison = operation.compare_explorers(
        world,
        None if methods is None else methods.split(","),
        _get_curious_overrides(context),
        num_seeds=seeds,
        seed=seed,
        pretraining_env_name=trained_on,
        output_directory=out,
        pool_kind=pool,
        force=force,
    )
    options.print_result(comparison, operation.format_comparison(comparison), as_json)


def replay_trajectory(
    run: Annotated[Path, Argument(metavar="RUN.json")],
    video: Annotated[Path | None, Option(help="Also render it here, with audio.")] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Verify a trajectory's score by replaying it."""
    from longplay.pipeline.operations import replay as operation

    trajectory = operation.replay_trajectory(run, video, force)
    text = f"Replays to {trajectory.score} points in {trajectory.frames:,} frames."
    options.print_result({"score": trajectory.score, "frames": trajectory.frames}, text, as_json)


def evaluate_policy(
    context: Context,
    policy: Annotated[
        Path, Argument(help="An agent's directory, or a trajectory to replay open-loop.")
    ],
    protocol: Annotated[str, Option(help="noops (no-op starts) or sticky actions.")] = FROM_CONFIG,
    episodes: Annotated[int, Option(min=1, max=arguments.MAX_EPISODES)] = FROM_CONFIG,
    max_frames: Annotated[int, Option(help="The limit on an episode's length.")] = FROM_CONFIG,
    video: Annotated[Path | None, Option(help="Render the median episode here.")] = None,
    runs: Annotated[Path | None, Option(help="Save every trajectory in this directory.")] = None,
    seed: options.Seed = arguments.DEFAULT_SEED,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Evaluate an agent on full episodes from the game's start."""
    from longplay import api

    result = api.play(**options.get_api_arguments(context))
    # After the call, which starts the workers before it imports PyTorch.
    from longplay.pipeline.operations.evaluate import is_trajectory_path

    metrics = result.figures | {"scores": result.scores}
    if is_trajectory_path(policy):
        timeout = "with the trajectory"
    else:
        timeout = f"after {metrics['stall_frames']:,} frames without a reward"
    text = (
        f"Mean {result.mean:g}, median {result.median:g} over {episodes} {metrics['protocol']} "
        f"episodes. An episode also ends {timeout}."
    )
    options.print_result(metrics, text, as_json)


def _get_curious_overrides(context: Context) -> dict[str, Any]:
    """Return the options that are also `curious` params."""
    from longplay.exploration.config import CuriousConfig

    keys = CuriousConfig().model_dump().keys()
    return {name: value for name, value in context.params.items() if name in keys}


def _parse_ppo_assignments(assignments: list[str] | None) -> dict[str, str]:
    overrides = {}
    for assignment in assignments or []:
        key, separator, value = assignment.partition("=")
        if not key or not separator:
            raise LongplayError(f"--ppo is {assignment!r}; expected KEY=VALUE, such as epochs=2")
        overrides[key] = value
    return overrides
