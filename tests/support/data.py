"""Paths and sample inputs that many tests use."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
TRAJECTORY_DIRECTORY = REPOSITORY_ROOT / "data" / "runs"
GAME = "montezuma_revenge"
CUSTOM_BONUS_SOURCE = """
from collections import Counter
from longplay.exploration.curiosity.base import Bonus

class OwnBonus(Bonus):
    def __init__(self, setup):
        self.counts = Counter()

    def pay(self, steps):
        keys = [observation.tobytes() for observation in steps.after]
        self.counts.update(keys)
        return [1 / self.counts[key] for key in keys]
"""


def replace_in_file(path, old_text, new_text):
    """Replace the first occurrence of `old_text`, which must exist."""
    text = path.read_text()
    assert old_text in text
    path.write_text(text.replace(old_text, new_text, 1))
