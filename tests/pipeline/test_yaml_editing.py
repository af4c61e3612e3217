"""Edits of demos.yaml change only the requested values, and oversized YAML is rejected."""

import re

import pytest

from longplay.common.errors import LongplayError
from longplay.pipeline.profiles import load_checked_config
from longplay.pipeline.workspace.paths import (
    DEMOS_FILE,
    PARAMS_FILE,
)
from longplay.pipeline.workspace.video_list import VideoEntry, read_video_list
from longplay.pipeline.workspace.yaml_edit import edit_yaml
from tests.support.commands import get_cli_error

URL = "http://127.0.0.1/new.mp4"
DOCUMENTS = {
    "scalar anchors": """\
demos:
  # first
  a:
    source: &video data/long, part 1.mp4
    role: &role follow
    crop: &crop
      - 8
      - 4
      - &side 160
      - 210
    end: &middle 1:00
  # second
  b: {source: *video, crop: *crop, start: *middle}
  c:
    source: *video
    end: *side
""",
    "merge keys": """\
demos:
    a: &base
        source: data/long.mp4
        role: FOLLOW
        start:
    # second
    b: &second
        <<: *base
        role: train
    c:
        <<: [*second, {end: 9}]
""",
    "merged role": """\
demos:
  a:
    <<: &base {source: x, role: follow}
  b: {<<: *base, role: train}""",
    "aliased entry": "demos:\n  a: &same {source: x}\n  b: *same\n  c: *same\n",
    "redefined anchor": """\
demos:
  a: {source: &s x}
  b: {source: *s, end: &t 3}
  c: {source: y, end: *t}""",
    "json": '{"demos": {\n "a": {"source": "x", "role": "follow"},\n "b": {"source": "y"}\n}}',
    "flow with comments": "demos: {\n  a: {source: x},  # first\n  b: {source: y},\n}\n",
    "markers": """\
---
demos:
  a:
    source: >-
      x
  # last
  b:
    source: |-
      y
...
""",
}


@pytest.mark.parametrize("document", DOCUMENTS)
@pytest.mark.parametrize("step", [1, -1])
def test_remove_preserves_other_entries_and_comments(empty_workspace, run_cli, document, step):
    DEMOS_FILE.write_text(DOCUMENTS[document])
    expected = read_video_list()
    for name in list(expected)[::step]:
        run_cli("remove", name)
        del expected[name]
        assert read_video_list() == expected
    run_cli("add", URL)
    assert read_video_list() == {"new": VideoEntry(source=URL)}
    assert re.findall("#.*", DEMOS_FILE.read_text()) == re.findall("#.*", DOCUMENTS[document])


@pytest.mark.parametrize("document", DOCUMENTS)
def test_add_changes_only_the_role_of_the_followed_entry(empty_workspace, run_cli, document):
    DEMOS_FILE.write_text(DOCUMENTS[document])
    expected = {
        name: entry.model_copy(update={"role": "train"})
        for name, entry in read_video_list().items()
    }
    run_cli("add", URL, "--role", "follow")
    assert read_video_list() == expected | {"new": VideoEntry(source=URL, role="follow")}


def test_remove_moves_anchor_to_first_alias(empty_workspace, run_cli):
    DEMOS_FILE.write_text("demos:\n  a: {source: &s x}\n  b: {source: *s}\n  c: {source: *s}\n")
    run_cli("remove", "a")
    assert DEMOS_FILE.read_text() == "demos:\n  b: {source: &s x}\n  c: {source: *s}\n"


def test_add_preserves_text_newlines_and_mode(empty_workspace, run_cli):
    original = "demos:\r\n  a: {source: é😀}  # note\r\n".encode()
    DEMOS_FILE.write_bytes(original)
    DEMOS_FILE.chmod(0o640)
    run_cli("add", URL, "--name", "null")
    addition = f'  "null":\r\n    source: {URL}\r\n    role: train\r\n'
    assert DEMOS_FILE.read_bytes() == original + addition.encode()
    assert DEMOS_FILE.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("wrong_text", ["demos: {}", "demos: {a: *missing}"])
def test_edit_that_parses_to_other_data_is_not_written(empty_workspace, wrong_text):
    DEMOS_FILE.write_text("demos: {a: {source: x}}")
    with pytest.raises(LongplayError, match="is unchanged"), edit_yaml(DEMOS_FILE) as editor:
        editor.text = wrong_text
    assert DEMOS_FILE.read_text() == "demos: {a: {source: x}}"


def test_remove_of_merged_entry_is_rejected(empty_workspace, run_cli):
    DEMOS_FILE.write_text("demos:\n  <<: {a: {source: x}}\n")
    assert "edit it by hand" in get_cli_error(run_cli, "remove", "a")
    assert list(read_video_list()) == ["a"]


def create_alias_chain(length, width, first="x"):
    lines = [
        f"k{index}: &a{index} [{', '.join([f'*a{index - 1}'] * width)}]"
        for index in range(1, length)
    ]
    return "\n".join([f"k0: &a0 {first}", *lines])


OVERSIZED = {
    "nested": ("a: " + "{a: " * 300 + "}" * 300, "20 levels"),
    "nested by aliases": (create_alias_chain(100, width=1), "20 levels"),
    "expanding": (create_alias_chain(15, width=8), "50,000 values"),
    "expanding text": (create_alias_chain(5, width=8, first="x" * 5000), "5,000,000 characters"),
    "recursive": ("a: &a [*a]", "needs a complete &a"),
    "large": ("#" * 1_000_001, "1,000,001 bytes"),
}


@pytest.mark.parametrize("kind", OVERSIZED)
def test_oversized_yaml_is_rejected(empty_workspace, kind):
    text, expected_message = OVERSIZED[kind]
    for path, read in ((DEMOS_FILE, read_video_list), (PARAMS_FILE, load_checked_config)):
        path.write_text(text)
        with pytest.raises(LongplayError, match=expected_message):
            read()


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [("\trole: test", "not tabs"), ("    role:\xa0test", "no-break space in line 3")],
)
def test_invalid_whitespace_error_names_the_character(empty_workspace, line, expected_message):
    DEMOS_FILE.write_text(f"demos:\n  a:\n{line}\n    source: x\n")
    with pytest.raises(LongplayError, match=expected_message):
        read_video_list()
