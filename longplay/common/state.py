"""The state of running objects as plain data, for training checkpoints.

A state is built from None, numbers, strings, bytes, arrays, tensors and the built-in containers.
It names no class or function, so decoding one runs no code.
"""

import json
import sys
from ast import literal_eval
from collections import Counter, OrderedDict, deque
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

State = dict[str, Any]

_SCALAR_TYPES = (type(None), bool, int, float, str)
_SEQUENCE_TYPES: dict[str, type] = {"list": list, "tuple": tuple, "set": set}
_MAPPING_TYPES: dict[str, type] = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}


class UnsupportedStateError(Exception):
    """A value is not plain data. The message is the name of its type."""


class Stateful(Protocol):
    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State, /) -> object: ...


class StatefulAttributes:
    """Implements `Stateful` for the attributes that `state_attributes` lists."""

    state_attributes: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> State:
        return {name: get_state(getattr(self, name)) for name in self.state_attributes}

    def load_state_dict(self, state: State) -> None:
        for name in self.state_attributes:
            setattr(self, name, load_state(getattr(self, name), state[name]))


class TorchRandomState:
    """PyTorch's global random number generators as a `Stateful`."""

    def state_dict(self) -> State:
        import torch

        cuda_state = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None
        return {"cpu": torch.get_rng_state(), "cuda": cuda_state}

    def load_state_dict(self, state: State) -> None:
        import torch

        torch.set_rng_state(state["cpu"])
        if state["cuda"] is not None and torch.cuda.is_available():
            torch.cuda.set_rng_state(state["cuda"])


def get_state(value: Any) -> Any:
    """Return the state of a `Stateful`, of a NumPy generator, or of a container of those.

    Plain data is its own state. The result may share memory with `value`.
    """
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if not _contains_stateful(value):
        return value
    if isinstance(value, dict):
        return {key: get_state(item) for key, item in value.items()}
    return [get_state(item) for item in value]


def load_state(value: Any, state: Any) -> Any:
    """Apply `state`, from `get_state`, and return what replaces `value`.

    Stateful objects, generators, dicts and trainable tensors are updated in place, because other
    objects may refer to them. A container of those must already hold them, since none is built
    from `state`. A named tuple is restored as a plain tuple.
    """
    if hasattr(value, "load_state_dict"):
        value.load_state_dict(state)
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = state
    elif isinstance(value, dict) and isinstance(state, dict):
        items = {key: load_state(value.get(key), item) for key, item in state.items()}
        value.clear()
        for key, item in items.items():
            value[key] = item
    elif _contains_stateful(value):
        return type(value)(load_state(*pair) for pair in zip(value, state, strict=True))
    elif _is_tensor(value) and _is_tensor(state):
        if not value.requires_grad:
            return state.to(value.device)
        value.detach().copy_(state)
    else:
        return state
    return value


def _contains_stateful(container: object) -> bool:
    if not isinstance(container, dict) and type(container) not in (list, tuple):
        return False
    items: Any = container.values() if isinstance(container, dict) else container
    return any(
        type(item) not in _SCALAR_TYPES
        and (
            hasattr(item, "state_dict")
            or isinstance(item, np.random.Generator)
            or (_is_tensor(item) and item.requires_grad)
            or _contains_stateful(item)
        )
        for item in items
    )


def _is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def encode_state(state: Any) -> dict[str, np.ndarray]:
    """Return `state` as two byte arrays: a JSON `tree`, and the `data` of all its arrays."""
    data = bytearray()

    def encode_array(array: np.ndarray | np.generic) -> list:
        offset = len(data)
        data.extend(array.tobytes())
        return [offset, _format_dtype(array.dtype), array.shape]

    def encode_node(value: Any) -> Any:
        if type(value) in _SCALAR_TYPES:
            return value
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            return ["array" if isinstance(value, np.ndarray) else "scalar", encode_array(value)]
        if type(value) in (bytes, bytearray):
            return [type(value).__name__, encode_array(np.frombuffer(value, np.uint8))]
        if type(value) is deque:
            return ["deque", list(map(encode_node, value)), value.maxlen]
        if isinstance(value, dict):
            type_name = type(value).__name__ if type(value) in _MAPPING_TYPES.values() else "dict"
            return [type_name, [list(map(encode_node, pair)) for pair in value.items()]]
        if isinstance(value, tuple):
            return ["tuple", list(map(encode_node, value))]
        if type(value) in (list, set):
            return [type(value).__name__, list(map(encode_node, value))]
        if _is_tensor(value) and str(value.dtype) != "torch.bfloat16":
            # Fused optimizers require that their moments have the memory layout of the weights.
            # A clone has that layout, without the gaps and overlaps of a view.
            return ["tensor", encode_array(value.numpy(force=True)), value.clone().stride()]
        raise UnsupportedStateError(f"{type(value).__module__}.{type(value).__qualname__}")

    tree = json.dumps(encode_node(state)).encode()
    return {"tree": np.frombuffer(tree, np.uint8), "data": np.frombuffer(data, np.uint8)}


def decode_state(arrays: Mapping[str, np.ndarray]) -> Any:
    """Invert `encode_state`. Tensors are on the CPU."""

    def decode_array(offset: int, dtype: str, shape: list[int]) -> np.ndarray:
        return np.ndarray(shape, _parse_dtype(dtype), arrays["data"], offset).copy()

    def decode_node(node: Any) -> Any:
        match node:
            case ["array", location]:
                return decode_array(*location)
            case ["scalar", location]:
                return decode_array(*location)[()]
            case ["bytes", location]:
                return decode_array(*location).tobytes()
            case ["bytearray", location]:
                return bytearray(decode_array(*location).tobytes())
            case ["tensor", location, strides]:
                import torch

                source = torch.from_numpy(decode_array(*location))
                return torch.empty_strided(source.shape, strides, dtype=source.dtype).copy_(source)
            case ["deque", items, max_length]:
                return deque(map(decode_node, items), max_length)
            case [type_name, items] if type_name in _SEQUENCE_TYPES:
                return _SEQUENCE_TYPES[type_name](map(decode_node, items))
            case [type_name, pairs] if type_name in _MAPPING_TYPES:
                mapping = {decode_node(key): decode_node(item) for key, item in pairs}
                return _MAPPING_TYPES[type_name](mapping)
            case list():
                raise UnsupportedStateError(f"{node[0]!s:.60}")
        return node

    return decode_node(json.loads(arrays["tree"].tobytes()))


@cache
def _format_dtype(dtype: np.dtype) -> str:
    return repr(dtype_to_descr(dtype))


@cache
def _parse_dtype(text: str) -> np.dtype:
    dtype = descr_to_dtype(literal_eval(text))
    # NumPy would interpret the stored bytes as pointers.
    if dtype.hasobject:
        raise UnsupportedStateError(text)
    return dtype
