"""One module for each command or DVC stage, and the table of stages."""

from typing import NamedTuple


class StageEntryPoint(NamedTuple):
    """The function that runs a stage. A stage's code fingerprint covers all of `module`."""

    module: str
    function: str = "run_stage"


STAGES = {
    "check": StageEntryPoint(f"{__name__}.check"),
    "fetch": StageEntryPoint(f"{__name__}.fetch"),
    "align": StageEntryPoint(f"{__name__}.align"),
    "roles": StageEntryPoint(f"{__name__}.roles"),
    "explore": StageEntryPoint(f"{__name__}.explore"),
    "train-embedder": StageEntryPoint(f"{__name__}.train_embedder"),
    "cycle": StageEntryPoint(f"{__name__}.cycle"),
    "checkpoints": StageEntryPoint(f"{__name__}.checkpoints"),
    "follow": StageEntryPoint(f"{__name__}.follow"),
    "robustify": StageEntryPoint(f"{__name__}.robustify"),
    "score-robust": StageEntryPoint(f"{__name__}.evaluate", "run_score_robust_stage"),
    "imitate": StageEntryPoint(f"{__name__}.imitate"),
    "score": StageEntryPoint(f"{__name__}.evaluate", "run_score_stage"),
    "curious": StageEntryPoint(f"{__name__}.curious"),
    "curious-video": StageEntryPoint(f"{__name__}.curious", "run_video_stage"),
    "report": StageEntryPoint(f"{__name__}.report"),
}
