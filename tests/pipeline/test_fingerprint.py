"""Which edits change the code fingerprint of a stage."""

import pytest

from longplay.pipeline.runtime.fingerprint import compute_code_fingerprint
from tests.support.data import replace_in_file

SOURCES = {
    "__init__.py": "VERSION = 1\n",
    "games/__init__.py": "from . import table\nDEFAULT_GAME = 'pong'\n",
    "games/table.py": "ROOM_COUNT = 0\n",
    "stages/__init__.py": "STAGE_COUNT = 1\n",
    "stages/unused.py": "UNUSED = 1\n",
    "stages/train.py": '''"""Module docstring."""
from longplay.games import DEFAULT_GAME
WIDTH = 4
"""Attribute docstring."""
def format_row[T](row: T, *, digits=None):
    """Function docstring."""
    return f"{row["score"]!r:>{WIDTH}} {DEFAULT_GAME}", {**row}, lambda: 0
''',
}


@pytest.fixture
def package(tmp_path):
    for name, source in SOURCES.items():
        path = tmp_path / "longplay" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    return tmp_path / "longplay"


@pytest.mark.parametrize(
    ("name", "old_text", "new_text", "expected_change"),
    [
        ("__init__.py", "1", "2", True),
        ("stages/__init__.py", "1", "2", True),
        ("games/__init__.py", "pong", "venture", True),
        ("games/table.py", "0", "None", True),
        ("games/table.py", "0", "False", True),
        ("stages/train.py", "!r", "!s", True),
        ("stages/unused.py", "1", "2", False),
        ("stages/train.py", "Module", "Edited", False),
        ("stages/train.py", "Attribute", "Edited", False),
        ("stages/train.py", '"""Function docstring."""', "", False),
    ],
)
def test_fingerprint_changes_only_with_executed_code(
    package, name, old_text, new_text, expected_change
):
    original = compute_code_fingerprint("longplay.stages.train", package)
    replace_in_file(package / name, old_text, new_text)
    assert (
        compute_code_fingerprint("longplay.stages.train", package) != original
    ) == expected_change


def test_fingerprint_is_independent_of_python_version(package):
    """Python 3.12, 3.13, 3.14 and 3.15 all gave this digest."""
    assert compute_code_fingerprint("longplay.stages.train", package)[:16] == "08216fb03bba4761"
