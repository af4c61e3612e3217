"""The entry point of the `longplay` command."""

import gc
import sys
from concurrent.futures import BrokenExecutor
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option, Typer, TyperException

from longplay.cli import agents, videos, workspace
from longplay.common.errors import USER_ERRORS, LongplayError, format_error
from longplay.common.urls import redact_urls
from longplay.pipeline.runtime.fingerprint import remove_stale_package_link

# With this setting, a file name that begins with a dash is parsed as an argument.
ACCEPT_DASHED_FILENAMES = {"ignore_unknown_options": True}

compare_app = Typer(help="Compare methods under the same budget.", rich_markup_mode=None)
compare_app.command("embedders", context_settings=ACCEPT_DASHED_FILENAMES)(videos.compare_embedders)
compare_app.command("explorers")(agents.compare_explorers)

app = Typer(
    help="Learn to play hard-exploration Atari games from gameplay videos.",
    add_completion=False,
    epilog="Run longplay COMMAND -h for the options of a command.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("init")(workspace.create_workspace)
app.command("add", context_settings=ACCEPT_DASHED_FILENAMES)(workspace.add_videos)
app.command("remove")(workspace.remove_video)
app.command("list")(workspace.list_videos)
app.command("prepare")(workspace.prepare_videos)
app.command("inspect", context_settings=ACCEPT_DASHED_FILENAMES)(videos.inspect_video)
app.command("embed", context_settings=ACCEPT_DASHED_FILENAMES)(videos.embed_video)
app.command("cycle", context_settings=ACCEPT_DASHED_FILENAMES)(videos.measure_cycles)
app.add_typer(compare_app, name="compare")
app.command("explore")(agents.explore_game)
app.command("robustify", context_settings=ACCEPT_DASHED_FILENAMES)(agents.robustify_trajectories)
app.command("curious")(agents.train_curious_agent)
app.command("replay")(agents.replay_trajectory)
app.command("play")(agents.evaluate_policy)


@app.command("stage", hidden=True)
def run_stage(name: str, item: Annotated[str | None, Argument()] = None) -> None:
    """Run one stage of dvc.yaml."""
    from longplay.pipeline.runtime.stage_runner import execute_stage

    execute_stage(name, item)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"longplay {version('longplay')}")
        raise Exit


VERSION_OPTION = Option("--version", callback=_print_version, help="Print the version and exit.")


@compare_app.callback()
def load_config_defaults(context: Context) -> None:
    # Only the invoked command's config is imported, because pydantic doubles the start-up time.
    match command := context.invoked_subcommand:
        case "init":
            from longplay.pipeline.profiles import DEFAULT_PROFILE

            defaults: dict[str, Any] = {"profile": DEFAULT_PROFILE}
        case "explore":
            from longplay.exploration.go_explore.config import DEFAULT_COMMAND_FRAMES, SearchConfig

            defaults = SearchConfig(frames=DEFAULT_COMMAND_FRAMES).model_dump(exclude={"cells"})
        case "robustify":
            from longplay.imitation.settings import RobustifyConfig

            defaults = RobustifyConfig().model_dump(exclude={"steps"})
        case "curious" | "explorers":
            from longplay.exploration import config

            defaults = config.CuriousConfig().model_dump(exclude={"steps", "ppo"})
            defaults["world"] = config.DEFAULT_ENV
            defaults["method"] = config.DEFAULT_METHOD
            defaults["seeds"] = config.DEFAULT_NUM_SEEDS
        case "play":
            from longplay.rl.config import EvaluationConfig

            evaluation = EvaluationConfig()
            defaults = {"protocol": evaluation.protocol, "episodes": evaluation.num_episodes}
            defaults["max_frames"] = evaluation.max_frames
        case _:
            return
    context.default_map = {command: defaults}


@app.callback()
def _prepare_command(context: Context, version: Annotated[bool, VERSION_OPTION] = False) -> None:
    if remove_stale_package_link() and sys.argv[1] == "stage" and sys.argv[2:] != ["check"]:
        raise LongplayError("this workspace last ran under another installation; rerun dvc repro")
    load_config_defaults(context)


def main() -> None:
    # Importing PyTorch creates many long-lived objects, so frequent collections find no garbage.
    gc.set_threshold(100_000)
    # As a registered short option, -h would also match inside a file name such as -home.mp4.
    arguments = ["--help" if argument == "-h" else argument for argument in sys.argv[1:]]
    try:
        sys.exit(app(arguments or ["--help"], "longplay", standalone_mode=False))
    except USER_ERRORS as error:
        # The message of `api` for a dead worker gives advice that applies only to scripts.
        cause = error.__cause__
        is_wrapped = type(error) is LongplayError and isinstance(cause, BrokenExecutor)
        message = format_error(cause if cause and is_wrapped else error)
    except TyperException as error:
        message = f"{error.format_message()} (see longplay --help)"
    sys.exit(f"longplay: {redact_urls(message)}")
