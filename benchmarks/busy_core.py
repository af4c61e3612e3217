"""The embedder's training speed beside a busy core, with the OpenMP default and with spinning.

    python -m benchmarks.busy_core WORKSPACE

WORKSPACE has run `dvc repro roles explore`.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path

WARMUP_STEPS = 5
DURATION_S = 5
# libgomp's own spin count, which overrides the wait policy.
VARIANTS = {"default": {}, "spinning": {"GOMP_SPINCOUNT": "300000"}}


@contextmanager
def occupy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def print_steps_per_second() -> None:
    from longplay.embedder.config import EmbedderConfig
    from longplay.embedder.training.distributed import DistributedContext
    from longplay.embedder.training.loop import TrainingShards, run_training_steps
    from longplay.embedder.training.modules import KeypointTrainingModule
    from longplay.pipeline.workspace import paths

    shards = TrainingShards(sorted(paths.SHARDS_DIR.iterdir())[:1], paths.CONTROL_PAIRS_DIR)
    context = DistributedContext()
    module = KeypointTrainingModule(EmbedderConfig()).to(context.device)
    steps = run_training_steps(module, shards, seed=0, context=context)
    list(islice(steps, WARMUP_STEPS))
    for background_load in (nullcontext, occupy_core):
        with background_load():
            start_time = time.perf_counter()
            step_count = 0
            while (elapsed_s := time.perf_counter() - start_time) < DURATION_S:
                next(steps)
                step_count += 1
        print(f"{step_count / elapsed_s:8.1f}", end="")
    print()


def main(workspace: Path) -> None:
    print(f"{'steps/s':10}{'idle':>8}{'busy':>8}")
    for name, variables in VARIANTS.items():
        print(f"{name:10}", end="", flush=True)
        # By path, since the package is not importable from the workspace.
        command = [sys.executable, Path(__file__).resolve()]
        subprocess.run(command, cwd=workspace, env=os.environ | variables, check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        main(Path(sys.argv[1]))
    else:
        print_steps_per_second()
