"""Loading a function or a class from a user's file."""

import runpy
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from longplay.common.errors import LongplayError


@cache
def load_callable(path: Path, name: str) -> Callable[..., Any]:
    # Like a script, the file can import modules from its own directory.
    sys.path.append(str(path.parent))
    try:
        plugin = runpy.run_path(str(path)).get(name)
    except Exception as error:
        raise LongplayError(f"{path} could not be run: {error!r}") from None
    if not callable(plugin):
        raise LongplayError(f"{path} does not define {name!r}")
    return plugin
