"""The arguments and the update loop that the exploration algorithms share."""

from collections.abc import Iterator
from dataclasses import dataclass

from longplay.common.checkpointing import CheckpointManager
from longplay.common.progress import make_progress_bar
from longplay.exploration.config import CuriousConfig
from longplay.exploration.env_spec import EnvSpec
from longplay.exploration.metrics import MetricsRecorder


@dataclass(frozen=True)
class ExplorationRun:
    env_spec: EnvSpec
    method: str
    config: CuriousConfig
    seed: int
    recorder: MetricsRecorder
    checkpoint_manager: CheckpointManager

    @property
    def action_count(self) -> int:
        return self.config.steps // self.env_spec.action_repeat

    def iterate_updates(self, num_envs: int, **objects: object) -> Iterator[float]:
        """Yield the completed fraction once per step of all environments. Checkpoint `objects`."""
        num_updates = max(self.action_count // num_envs, 1)
        objects["recorder"] = self.recorder
        with make_progress_bar(self.method, num_updates * num_envs, "steps") as progress_bar:
            for update_index in self.checkpoint_manager.iterate_steps(num_updates, **objects):
                yield update_index / num_updates
                progress_bar.update((update_index + 1) * num_envs - progress_bar.n)
