"""Opens the worker pool that the param `pool` or the option --pool selects."""

from importlib.util import find_spec

from longplay.common.errors import LongplayError
from longplay.common.executors import LocalPool, WorkerPool
from longplay.pipeline.config import load_global_config
from longplay.pipeline.workspace.paths import DEMOS_FILE


def open_pool(kind: str | None = None, size: int | None = None) -> WorkerPool:
    """Return a pool of `kind`, by default the workspace's. `size` applies only to a local pool."""
    if not kind:
        kind = load_global_config().pool if DEMOS_FILE.exists() else "local"
    if kind == "local":
        return LocalPool(size)
    if kind != "ray":
        raise LongplayError(f"there is no pool {kind!r}; choose local or ray")
    if not find_spec("ray"):
        raise LongplayError("the pool ray needs Longplay's extra of that name: pip install ray")
    from longplay.common.ray_pool import RayPool

    return RayPool()
