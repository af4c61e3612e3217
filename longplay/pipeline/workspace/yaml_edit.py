"""Edits a user's YAML file as text, so that its comments, layout and anchors are preserved."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ruamel.yaml import YAMLError

from longplay.common.errors import LongplayError
from longplay.common.files import write_atomically
from longplay.pipeline.workspace.yaml_io import YamlNode, parse_tree, parse_yaml, read_yaml

_PLAIN_TEXT = re.compile(r"[A-Za-z][\w./-]*|https?://[\w./:?=&%#-]*\w")
_KEYWORDS = ("true", "false", "null")
type Replacement = tuple[int, int, str]  # The start index, the end index, and the new text.


@contextmanager
def edit_yaml(path: Path) -> Iterator["YamlEditor"]:
    """Yield an editor of `path`. The file is replaced only if it parses to the expected data."""
    editor = YamlEditor(path)
    yield editor
    try:
        actual = parse_yaml(editor.text)
    except YAMLError:
        raise editor.create_error() from None
    if actual != editor.expected:
        raise editor.create_error()
    newline = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    with write_atomically(path.resolve()) as temporary_path:
        temporary_path.write_text(editor.text, encoding="utf-8", newline=newline)
        shutil.copymode(path, temporary_path)


class YamlEditor:
    """Applies each edit both to the file's `text` and to the `expected` data.

    `keys` is the path from the root to a mapping.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.expected = _map_scalars(read_yaml(path), lambda value: value)
        self.text = path.read_text("utf-8-sig")

    def create_error(self) -> LongplayError:
        return LongplayError(
            f"{self.path} is unchanged, since the edit would alter other values or make the file "
            "invalid; edit it by hand"
        )

    def set_value(self, keys: Sequence[str], key: str, value: object) -> None:
        """Set one scalar. Other nodes that share it through an alias keep the old value."""
        pair = self._find_unshared([*keys, key])
        if pair is None:
            self.insert_entries(keys, {key: value})
            return
        self._get_expected(keys)[key] = value
        self._replace([self._replace_scalar(pair[1], value)])

    def replace_strings(self, replacements: Mapping[str, str]) -> None:
        """Replace each string that is a key of `replacements`, wherever it is a value."""
        self.expected = _map_scalars(self.expected, lambda value: replacements.get(value, value))
        nodes = [node for node in self._parse().list_nodes() if node.is_scalar]
        self._replace(
            [
                self._replace_scalar(node, replacements[node.event.value])
                for node in nodes
                if node.event.value in replacements
            ]
        )

    def insert_entries(self, keys: Sequence[str], entries: dict[str, Any]) -> None:
        """Append `entries` to the mapping at `keys`, which may be empty or null."""
        key_node, mapping = self._require_unshared(keys)
        self._get_expected(keys[:-1])[keys[-1]] = (self._get_expected(keys) or {}) | entries
        if mapping.is_flow and mapping.children:
            end = mapping.children[-1].end
            self._replace([(end, end, f", {_format_value(entries)[1:-1]}")])
        elif self._parse().is_flow:
            self._replace([(mapping.start, mapping.end, f" {_format_value(entries)}")])
        elif mapping.children:
            indent = mapping.children[0].event.start_mark.column
            self._replace([self._append_block(mapping, entries, indent)])
        else:
            indent = key_node.event.start_mark.column + 2
            value_start = len(self.text[: mapping.start].rstrip(" "))
            comments = re.findall("#.*", self.text[mapping.start : mapping.end])
            comment_lines = "".join(f"\n{' ' * indent}{comment}" for comment in comments)
            removal = (value_start, mapping.end, comment_lines)
            self._replace([removal, self._append_block(mapping, entries, indent)])

    def delete_entry(self, keys: Sequence[str], key: str) -> None:
        """Delete `key`. Each anchor in it moves to its first alias; comment lines are preserved."""
        self._require_unshared(keys)
        if pair := self._find_pair([*keys, key]):
            self._expand_aliases([*pair[0].list_nodes(), *pair[1].list_nodes()], move_anchors=True)
        section_key, mapping = self._require_unshared(keys)
        if (pair := mapping.find_pair(key)) is None:
            raise self.create_error()
        del self._get_expected(keys)[key]
        start = pair[0].start
        end = self._find_end(pair[1])
        if mapping.is_flow:
            # The comma may follow the value on a later line.
            comma = re.compile(r"((?:\s|#.*\n)*), *").match(self.text, end)
            self._replace([(start, comma.end(), comma[1]) if comma else (start, end, "")])
            return
        start = self.text.rfind("\n", 0, start) + 1
        end = self._find_line_end(end) + 1
        lines = self.text[start:end].splitlines(keepends=True)
        comment_lines = "".join(line for line in lines if line.lstrip().startswith("#"))
        replacements = [(start, end, comment_lines)]
        if len(mapping.children) == 2:
            # DVC cannot iterate over null.
            value_start = self.text.index(":", section_key.end) + 1
            if mapping.event.anchor:
                value_start = mapping.start + len(f"&{mapping.event.anchor}")
            replacements.append((value_start, value_start, " {}"))
        self._replace(replacements)

    def _parse(self) -> YamlNode:
        try:
            root = parse_tree(self.text)
        except YAMLError:
            root = None
        if root is None:
            raise self.create_error()
        return root

    def _get_expected(self, keys: Sequence[str]) -> Any:
        return reduce(getitem, keys, self.expected)

    def _find_pair(self, keys: Sequence[str]) -> tuple[YamlNode, YamlNode] | None:
        node = self._parse()
        pair = None
        for key in keys:
            if (pair := node.find_pair(key)) is None:
                return None
            node = pair[1]
        return pair

    def _find_unshared(self, keys: Sequence[str]) -> tuple[YamlNode, YamlNode] | None:
        """Expand the aliases that share a node on the path `keys`, and return its last pair."""
        for length in range(1, len(keys) + 1):
            if (pair := self._find_pair(keys[:length])) is None:
                return None
            node = pair[1]
            if node.target:
                self._replace([(node.start, node.end, _format_node(node))])
            else:
                self._expand_aliases([node], move_anchors=False)
        return self._find_pair(keys)

    def _require_unshared(self, keys: Sequence[str]) -> tuple[YamlNode, YamlNode]:
        if (pair := self._find_unshared(keys)) is None:
            raise self.create_error()
        return pair

    def _expand_aliases(self, targets: list[YamlNode], move_anchors: bool) -> None:
        """Write out the aliases of `targets`: all, or only the first, which takes the anchor."""
        replacements = []
        remaining = set(targets)
        for node in self._parse().list_nodes():
            if node.target in remaining and node not in targets:
                anchor = ""
                if move_anchors:
                    anchor = f"&{node.event.anchor} "
                    remaining.remove(node.target)
                replacements.append((node.start, node.end, anchor + _format_node(node)))
        self._replace(replacements)

    def _replace_scalar(self, node: YamlNode, value: object) -> Replacement:
        anchor = f"&{node.event.anchor} " if node.event.anchor else ""
        return node.start, self._find_end(node), anchor + _format_value(value)

    def _append_block(self, mapping: YamlNode, entries: dict[str, Any], indent: int) -> Replacement:
        """Insert `entries` after `mapping` and after the indented comments that follow it."""
        index = self._find_line_end(self._find_end(mapping))
        if comments := re.compile(r"(\n+ +#.*)+").match(self.text, index):
            index = comments.end()
        return index, index, "".join(f"\n{' ' * indent}{line}" for line in _format_block(entries))

    def _find_end(self, node: YamlNode) -> int:
        """Return `node.end` without the line breaks that a block scalar includes."""
        return len(self.text[: node.end].rstrip())

    def _find_line_end(self, index: int) -> int:
        return f"{self.text}\n".index("\n", index)

    def _replace(self, replacements: list[Replacement]) -> None:
        for start, end, new_text in sorted(replacements, reverse=True):
            self.text = self.text[:start] + new_text + self.text[end:]


def _map_scalars(data: Any, function: Callable[[Any], Any]) -> Any:
    """Return a copy of `data` in which no two positions share a container."""
    if isinstance(data, dict):
        return {key: _map_scalars(value, function) for key, value in data.items()}
    if isinstance(data, list):
        return [_map_scalars(value, function) for value in data]
    return function(data)


def _format_node(node: YamlNode) -> str:
    """Return `node` in flow style, without anchors or aliases."""
    if node.target:
        return _format_node(node.target)
    if node.is_mapping:
        pairs = (f"{_format_node(key)}: {_format_node(value)}" for key, value in node.get_pairs())
        return f"{{{', '.join(pairs)}}}"
    if not node.is_scalar:
        return f"[{', '.join(map(_format_node, node.children))}]"
    # An unquoted scalar can be a number, null or the merge key.
    if not node.event.style and re.fullmatch(r"[\w.+~<-]*", node.event.value):
        return node.event.value or "null"
    return _format_value(node.event.value)


def _format_value(value: object) -> str:
    """Return `value` in flow style."""
    if isinstance(value, dict):
        pairs = (f"{_format_value(key)}: {_format_value(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    return json.dumps(value, ensure_ascii=False)


def _format_block(entries: dict[str, Any]) -> Iterator[str]:
    for key, value in entries.items():
        if isinstance(value, dict):
            yield f"{_format_value(key)}:"
            yield from (f"  {line}" for line in _format_block(value))
        else:
            yield f"{_format_value(key)}: {_format_value(value)}"
