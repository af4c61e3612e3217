"""Time every command and stage on a base input and on one ten times larger, against a baseline.

    python -m benchmarks.throughput                         # all cases; needs an idle machine
    python -m benchmarks.throughput cycle "stage imitate"   # these cases, after their dependencies

Start-up is included. The networks and batches are the quick profile's; only the budgets are short.
"""

import json
import shutil
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from benchmarks.cases import CASES_BY_NAME, TRAIN_EMBEDDER, Case
from benchmarks.usage import LONGPLAY_COMMAND, ResourceUsage, measure_command
from benchmarks.workspaces import (
    BASE_SCALE,
    LARGE_SCALE,
    BenchmarkWorkspace,
    copy_large_embedder,
    create_workspace,
)
from longplay.cli.main import app
from longplay.pipeline.operations import STAGES
from longplay.pipeline.workspace.paths import RESUME_DIR

COMMAND_HEADINGS = "Case", "Size", "Input", "Seconds", "CPU s", "Peak MB"
BASELINE_HEADINGS = "Baseline", "Seconds", "CPU s", "Ratio"


def iterate_command_names(group: Any, prefix: str = "") -> Iterator[str]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iterate_command_names(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name


def list_missing_cases() -> list[str]:
    names = [*iterate_command_names(get_command(app)), *(f"stage {name}" for name in STAGES)]
    return [name for name in names if name not in CASES_BY_NAME]


def run_case(case: Case, workspace: BenchmarkWorkspace) -> ResourceUsage:
    """Measure `case`, after running those of its dependencies that have not run yet."""
    if not workspace.directory.exists():
        create_workspace(workspace)
    dependencies = [(name, workspace) for name in case.dependencies]
    if case.set_up is copy_large_embedder:
        dependencies.append((TRAIN_EMBEDDER, BenchmarkWorkspace(workspace.root, LARGE_SCALE)))
    for name, dependency_workspace in dependencies:
        if not (dependency_workspace.directory / f"{name}.done").exists():
            print(f"Running the dependency {name}, {dependency_workspace.scale}x", file=sys.stderr)
            run_case(CASES_BY_NAME[name], dependency_workspace)
    # Otherwise, a search would resume from the previous one.
    for stale_directory in ("out", RESUME_DIR):
        shutil.rmtree(workspace.directory / stale_directory, ignore_errors=True)
    if case.set_up:
        case.set_up(workspace)
    arguments = case.command.format(**workspace.get_template_values()).split()
    directory = workspace.directory / case.working_directory
    usage = measure_command(directory, *LONGPLAY_COMMAND, *arguments)
    (workspace.directory / f"{case.name}.done").touch()
    return usage


def measure_row(case: Case, workspace: BenchmarkWorkspace) -> list[str]:
    usage = run_case(case, workspace)
    cells = [
        f"`{case.name}`",
        f"{workspace.scale}x",
        case.description.format(**workspace.get_template_values()),
        f"{usage.seconds:.2f}",
        f"{usage.cpu_seconds:.1f}",
        f"{usage.peak_mb:,.0f}",
    ]
    if case.baseline is None:
        return cells + [""] * len(BASELINE_HEADINGS)
    metrics = json.loads(usage.output) if "--json" in case.command else None
    timings = case.baseline(workspace, metrics)
    baseline_seconds = sum(timing.seconds for timing in timings)
    return [
        *cells,
        " + ".join(timing.name for timing in timings),
        f"{baseline_seconds:.2f}",
        f"{sum(timing.cpu_seconds for timing in timings):.1f}",
        f"{usage.seconds / baseline_seconds:.1f}",
    ]


def main() -> None:
    parser = ArgumentParser(description="Time every command and stage against its baseline.")
    parser.add_argument("cases", nargs="*", help="Default: all. Put -- before the case --help.")
    parser.add_argument(
        "--scale", type=int, choices=(BASE_SCALE, LARGE_SCALE), help="Default: both."
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep and reuse the inputs here.")
    arguments = parser.parse_args()
    if missing_names := list_missing_cases():
        sys.exit(f"benchmarks/cases.py has no case for {', '.join(missing_names)}")
    if unknown_names := [name for name in arguments.cases if name not in CASES_BY_NAME]:
        sys.exit(f"there is no case {unknown_names[0]!r}; choose from {', '.join(CASES_BY_NAME)}")
    headings = COMMAND_HEADINGS + BASELINE_HEADINGS
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = (arguments.keep or Path(temporary_directory)).resolve()
        root.mkdir(parents=True, exist_ok=True)
        for name in arguments.cases or CASES_BY_NAME:
            case = CASES_BY_NAME[name]
            for scale in case.scales:
                if arguments.scale in (None, scale):
                    cells = measure_row(case, BenchmarkWorkspace(root, scale))
                    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
