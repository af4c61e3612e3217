"""Options that several commands share, and printing of results."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from typer import Context, Option

from longplay.pipeline.arguments import MAX_SEED

FROM_CONFIG: Any = None
"""Marks an option whose default `main.load_config_defaults` reads from a config class."""

AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Force = Annotated[bool, Option("--force", help="Replace files that this command did not write.")]
Game = Annotated[str | None, Option(help="An ale-py game. Default: the workspace's, or Montezuma.")]
Seed = Annotated[int, Option(min=0, max=MAX_SEED, help="The random seed.")]
PoolName = Annotated[
    str | None, Option(help="The worker pool: local or ray. Default: the workspace's, or local.")
]
Timestamp = Annotated[str | None, Option(help="Such as 90, 1:30 or 1m30s. Default: detected.")]
Crop = Annotated[
    str | None, Option(metavar="X,Y,W,H", help="The whole game screen. Default: detected.")
]


def get_api_arguments(context: Context, **overrides: Any) -> dict[str, Any]:
    """Return the parsed options as keyword arguments for the command's function in `api`."""
    return {name: value for name, value in context.params.items() if name != "as_json"} | overrides


def print_result(values: Mapping[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(values) if as_json else text)
