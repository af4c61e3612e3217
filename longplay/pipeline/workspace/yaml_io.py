"""Reads the YAML files that users edit, with limits on their size and line numbers in errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, YAMLError, events
from ruamel.yaml.error import MarkedYAMLError

from longplay.common.config import Config, parse_config
from longplay.common.errors import LongplayError
from longplay.common.urls import redact_urls

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_NODE_COUNT = 50_000
MAX_TEXT_LENGTH = 5_000_000  # Characters in all scalars.


@dataclass(eq=False)
class YamlNode:
    """A scalar, alias, sequence or mapping. The sizes count each alias as a copy of its target."""

    event: Any
    """The parser's event for the node's first token."""
    end: int
    """The index in the text after the node's last token."""
    children: list["YamlNode"] = field(default_factory=list)
    """The items of a sequence, or the alternating keys and values of a mapping."""
    target: "YamlNode | None" = None
    """For an alias, the anchored node."""
    height: int = 1
    node_count: int = 1
    text_length: int = 0

    @property
    def start(self) -> int:
        """The index in the text of the node's first token, which can be its anchor."""
        return self.event.start_mark.index

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, events.MappingStartEvent)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.event, events.ScalarEvent)

    @property
    def is_flow(self) -> bool:
        """Whether this is a collection in brackets or braces."""
        return bool(getattr(self.event, "flow_style", False))

    def get_pairs(self) -> list[tuple["YamlNode", "YamlNode"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    def find_pair(self, key: object) -> "tuple[YamlNode, YamlNode] | None":
        """Return the key and value nodes of `key`, if this mapping has it without merging."""
        pairs = self.get_pairs() if self.is_mapping else []
        return next((pair for pair in pairs if getattr(pair[0].event, "value", None) == key), None)

    def list_nodes(self) -> list["YamlNode"]:
        """Return this node and its descendants in text order, without following aliases."""
        return [self, *(node for child in self.children for node in child.list_nodes())]


@lru_cache(maxsize=4)
def parse_tree(text: str) -> YamlNode | None:
    """Return the root of `text`, or None if it is empty. Raise YAMLError at a size limit."""
    roots: list[YamlNode] = []
    open_nodes: list[YamlNode] = []
    anchors: dict[str, YamlNode] = {}
    node_count = 0
    text_length = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            node = open_nodes.pop()
            node.end = event.end_mark.index if node.is_flow else node.children[-1].end
            node.height += max((child.height for child in node.children), default=0)
            node.node_count += sum(child.node_count for child in node.children)
            node.text_length += sum(child.text_length for child in node.children)
        elif isinstance(event, events.NodeEvent):
            node = _create_node(event, anchors, open_nodes)
            node_count += node.node_count
            text_length += node.text_length
            _check_limits(event, len(open_nodes) + node.height, node_count, text_length)
            (open_nodes[-1].children if open_nodes else roots).append(node)
            if isinstance(event, events.CollectionStartEvent):
                open_nodes.append(node)
    return roots[0] if roots else None


def _create_node(event: Any, anchors: dict[str, YamlNode], open_nodes: list[YamlNode]) -> YamlNode:
    node = YamlNode(event, event.end_mark.index, text_length=len(getattr(event, "value", "")))
    if isinstance(event, events.AliasEvent):
        target = anchors.get(event.anchor)
        if target is None or target in open_nodes:
            problem = f"the alias *{event.anchor} needs a complete &{event.anchor} value before it"
            raise MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        node.target = target
        node.height = target.height
        node.node_count = target.node_count
        node.text_length = target.text_length
    elif event.anchor:
        anchors[event.anchor] = node
    return node


def _check_limits(event: Any, depth: int, node_count: int, text_length: int) -> None:
    for actual, limit, unit in (
        (depth, MAX_DEPTH, "levels of nesting"),
        (node_count, MAX_NODE_COUNT, "values"),
        (text_length, MAX_TEXT_LENGTH, "characters"),
    ):
        if actual > limit:
            problem = f"past the limit of {limit:,} {unit} with aliases expanded; simplify the file"
            raise MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def parse_yaml(text: str, keep_comments: bool = False) -> Any:
    """Return the data in `text`. Raise YAMLError if it is invalid or past a size limit."""
    parse_tree(text)
    # The pure loader reads YAML 1.2, as DVC does: `no` is a string and 1:23 is not a number.
    return YAML(typ="rt" if keep_comments else "safe", pure=True).load(text)


def read_yaml(path: Path, keep_comments: bool = False) -> Any:
    if not path.is_file():
        raise LongplayError(f"there is no {path} here; go to a workspace, or run longplay init DIR")
    if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
        raise LongplayError(
            f"{path} has {byte_count:,} bytes, past the limit of {MAX_FILE_BYTES:,}; shorten it"
        )
    try:
        return parse_yaml(path.read_text("utf-8-sig"), keep_comments)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise LongplayError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from None
    except ValueError as error:
        raise LongplayError(
            f"{path}: a value reads as a date or a number, and {error}; quote it"
        ) from None
    except (TypeError, LookupError):
        raise LongplayError(
            f"{path}: a key or a !!tag has the wrong type; use plain text"
        ) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", "it contains control characters; save it as UTF-8")
        # The message for a duplicate key goes on to quote both values.
        problem = redact_urls(problem.partition(" with value ")[0])
        raise LongplayError(f"{location}: {problem:.200}{_suggest_whitespace_fix(path)}") from None


def _suggest_whitespace_fix(path: Path) -> str:
    """Return a hint if the file has whitespace that editors show as spaces and YAML does not."""
    text = path.read_text("utf-8-sig")
    if re.search(r"^ *\t", text, re.MULTILINE):
        return "; indent with spaces, not tabs"
    if match := re.search(r"^[^#\n]*\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, match.start()) + 1
        return f"; replace the no-break space in line {line} by a space"
    return ""


def read_config[C: Config](path: Path, config_class: type[C]) -> C:
    return parse_config(config_class, read_yaml(path), path, partial(find_line_number, path))


@contextmanager
def add_line_to_errors(path: Path, *keys: object) -> Iterator[None]:
    """Prefix `path` and the line number of the key path `keys` to any LongplayError."""
    try:
        yield
    except LongplayError as error:
        raise LongplayError(f"{path}, line {find_line_number(path, keys)}: {error}") from None


def find_line_number(path: Path, keys: tuple) -> int | None:
    """Return the line number of the deepest key on the path `keys` that the file has."""
    node = read_yaml(path, keep_comments=True)
    line_number = None
    for key in keys:
        if not isinstance(node, CommentedMap) or key not in (node.lc.data or ()):
            break
        line_number = node.lc.key(key)[0] + 1
        node = node[key]
    return line_number
