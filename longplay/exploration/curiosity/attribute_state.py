"""The default training checkpoint of a user's bonus, which does not list its own state.

Plain data is rebuilt. Any other object must exist after `__init__`, and is updated in place. What
a partial, a closure or a bound method holds is not stored. A digest covers all three, and a restore
that does not reproduce it raises UnsupportedStateError, so no state is reset silently.
"""

import hashlib
from collections import Counter, OrderedDict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from inspect import isclass, ismodule, isroutine
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from longplay.common.state import State, UnsupportedStateError, encode_state, get_state, load_state

_SCALAR_TYPES = (type(None), bool, int, float, str, bytes)
_CONSTANT_TYPES = (slice, range, PurePath, np.dtype, torch.dtype, torch.device)
_CONTAINER_TYPES = (tuple, list, set, frozenset, deque, dict, Counter, OrderedDict)
_CALLABLE_ATTRIBUTES = ("__qualname__", "__self__", "__defaults__", "__kwdefaults__")


def capture_attributes(instance: object) -> State:
    """Return the attributes of `instance` as a tree of nodes, with digests to verify a restore."""
    encoder = _NodeEncoder()
    tree = encoder.encode_value(instance)
    digests = [(_get_type_name(type(instance)), _compute_digest(tree))]
    # Callables come last, so that an object that is also an attribute becomes a reference.
    for function in encoder.callables:
        name = getattr(getattr(function, "func", function), "__qualname__", "a callable")
        node = encoder.encode_value(_get_held_values(function))
        digests.append((f"the state behind {name}", _compute_digest(node)))
    return {"tree": tree, "digests": digests}


def restore_attributes(instance: object, state: State, record_types: Sequence[type] = ()) -> None:
    """Apply `state` to `instance`. `record_types` are named tuples that count as plain data."""
    _NodeDecoder([*_CONTAINER_TYPES, *record_types]).decode_node(state["tree"], instance)
    actual_digests = capture_attributes(instance)["digests"]
    for index, (name, expected_digest) in enumerate(state["digests"]):
        if actual_digests[index : index + 1] != [(name, expected_digest)]:
            raise UnsupportedStateError(name)


class _NodeEncoder:
    """A node is a scalar, or a tuple of a kind, a type name and the content."""

    def __init__(self) -> None:
        self.callables: list[Any] = []
        self._visited: dict[int, tuple[int, object]] = {}  # Holding each value keeps its id unique.

    def encode_value(self, value: Any) -> Any:
        if type(value) in _SCALAR_TYPES or isinstance(value, np.generic):
            return value
        type_name = _get_type_name(type(value))
        if isinstance(value, _CONSTANT_TYPES) or isclass(value) or ismodule(value):
            return "constant", type_name, repr(value)
        if isinstance(value, tuple):
            return "sequence", type_name, list(map(self.encode_value, value))
        if id(value) in self._visited:
            return "reference", type_name, self._visited[id(value)][0]
        self._visited[id(value)] = len(self._visited), value
        kind, content = self._encode_content(value)
        return kind, type_name, content

    def _encode_content(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, np.ndarray | torch.Tensor):
            return "array", value
        if isinstance(value, np.random.Generator | torch.optim.Optimizer):
            return "stateful", get_state(value)
        if isinstance(value, dict):
            return "mapping", [list(map(self.encode_value, pair)) for pair in value.items()]
        if isinstance(value, set | frozenset):
            # The iteration order of a set differs between processes.
            return "sequence", list(map(self.encode_value, sorted(value, key=repr)))
        if isinstance(value, deque):
            return "deque", (list(map(self.encode_value, value)), value.maxlen)
        if isinstance(value, list):
            return "sequence", list(map(self.encode_value, value))
        if isinstance(value, partial) or isroutine(value):
            self.callables.append(value)
            return "constant", None
        if type(value).__new__ is not object.__new__ or not hasattr(value, "__dict__"):
            raise UnsupportedStateError(_get_type_name(type(value)))
        return "object", {name: self.encode_value(item) for name, item in vars(value).items()}


class _NodeDecoder:
    def __init__(self, plain_types: Sequence[type]) -> None:
        self._plain_types = {_get_type_name(plain_type): plain_type for plain_type in plain_types}
        self._values: list[Any] = []  # In the order in which the encoder visited them.
        self._updated: dict[int, object] = {}

    def decode_node(self, node: Any, current: Any = None) -> Any:
        """Return the value of `node`. `current` is what `__init__` assigned at its position."""
        if not isinstance(node, tuple):
            return node
        kind, type_name, content = node
        if kind == "reference":
            return self._values[content]
        # One initial object may have been replaced by two distinct ones.
        is_reusable = kind == "constant" or id(current) not in self._updated
        if is_reusable and _get_type_name(type(current)) == type_name:
            value_type = type(current)
        elif kind == "array" or type_name in self._plain_types:
            value_type, current = self._plain_types.get(type_name, object), None
        else:
            raise UnsupportedStateError(type_name)
        if issubclass(value_type, tuple):
            return tuple.__new__(value_type, self._decode_items(content, current))
        if kind == "constant" and content is not None:
            return current
        self._updated[id(current)] = current
        index = len(self._values)
        self._values.append(current)
        self._values[index] = self._decode_content(kind, content, current, value_type)
        return self._values[index]

    def _decode_content(self, kind: str, content: Any, current: Any, value_type: Any) -> Any:
        if kind == "array":
            if isinstance(current, torch.nn.Parameter):
                # An optimizer may refer to it, even while it is frozen.
                current.detach().copy_(content)
            # An unchanged array stays in use, because a callable may refer to it.
            elif current is None or _compute_digest(current) != _compute_digest(content):
                return load_state(current, content)
        elif kind == "stateful":
            load_state(current, content)
        elif kind == "deque":
            return deque(self._decode_items(content[0], current), content[1])
        elif kind == "sequence":
            items = value_type(self._decode_items(content, current))
            if not isinstance(current, list):
                return current if items == current else items
            current[:] = items
        elif kind == "mapping":
            current = value_type() if current is None else current
            self._update_dict(current, content)
        elif kind == "object":
            self._update_dict(vars(current), list(content.items()))
        return current

    def _decode_items(self, nodes: list, current: Any) -> list:
        current_items = iter(current if isinstance(current, tuple | list | deque) else ())
        return [self.decode_node(node, next(current_items, None)) for node in nodes]

    def _update_dict(self, target: dict, pairs: list) -> None:
        initial_items = dict(target)
        target.clear()
        for key_node, node in pairs:
            key = self.decode_node(key_node)
            target[key] = self.decode_node(node, initial_items.get(key))


def _get_held_values(function: Any) -> list:
    if isinstance(function, partial):
        return [function.func, function.args, function.keywords]
    values = [getattr(function, name, None) for name in _CALLABLE_ATTRIBUTES]
    for cell in getattr(function, "__closure__", None) or ():
        # A variable that is not assigned yet has an empty cell.
        with suppress(ValueError):
            values.append(cell.cell_contents)
    attributes = getattr(function, "__dict__", {})
    return values + [value for name, value in attributes.items() if not name.startswith("__")]


def _get_type_name(value_type: type) -> str:
    return f"{value_type.__module__}.{value_type.__qualname__}"


def _compute_digest(node: Any) -> str:
    digest = hashlib.sha256()
    for array in encode_state(node).values():
        digest.update(array.data)
    return digest.hexdigest()
