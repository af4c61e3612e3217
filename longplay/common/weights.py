"""Saving and loading network weights.

`stored_names` maps the name of an `nn.Module` attribute, at any depth, to its name in the file.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch

from longplay.common.arrays import load_arrays, matches_schema, save_arrays
from longplay.common.errors import LongplayError

StoredNames = Mapping[str, str] | None


def save_weights(network: torch.nn.Module, path: Path, stored_names: StoredNames = None) -> None:
    state = network.state_dict()
    save_arrays(
        path, {_get_stored_key(key, stored_names): state[key].cpu().numpy() for key in state}
    )


def load_weights(network: torch.nn.Module, path: Path, stored_names: StoredNames = None) -> None:
    """Load the weights in `path` into `network`, and set it to evaluation mode."""
    load_network(lambda: network, path, stored_names)


def load_network[Network: torch.nn.Module](
    build_network: Callable[[], Network], path: Path, stored_names: StoredNames = None
) -> Network:
    """Return the result of `build_network` with the weights in `path`, in evaluation mode.

    Layer sizes may come from a file, so no memory is allocated until they match the weights.
    """
    _, weights = load_arrays(path, "weights file")
    try:
        with torch.device("meta"):
            shapes = {
                key: tuple(value.shape) for key, value in build_network().state_dict().items()
            }
    except (RuntimeError, TypeError):
        # A size overflows even on the meta device.
        shapes = {}
    stored_keys = {key: _get_stored_key(key, stored_names) for key in shapes}
    schema = {stored_keys[key]: (np.number, shape) for key, shape in shapes.items()}
    if not schema or not matches_schema(weights, schema):
        raise LongplayError(
            f"{path} is corrupt, or from another model than its directory describes; "
            "restore the directory"
        )
    network = build_network()
    network.load_state_dict({key: torch.from_numpy(weights[stored_keys[key]]) for key in shapes})
    return network.eval()


def _get_stored_key(key: str, stored_names: StoredNames) -> str:
    if stored_names is None:
        return key
    return ".".join(stored_names.get(name, name) for name in key.split("."))
