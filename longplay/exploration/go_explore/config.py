"""The hyperparameters of Go-Explore: the `explore` section of params.yaml."""

from typing import Literal

from pydantic import Field

from longplay.common.config import Config
from longplay.envs.games import ActionSet

MAX_BATCH = 4096
MAX_TRAJECTORY_COUNT = 100
DEFAULT_COMMAND_FRAMES = 1_000_000  # The budget of the `explore` command. The stage's is below.


class SearchConfig(Config):
    frames: int = Field(default=800_000, ge=1000)
    """Go-Explore's budget, in emulated frames. A larger budget resumes the previous search."""
    cells: str = "pixels"
    """Cell representation: pixels, dynamic, domain, ram, ram:ADDRESSES or data/FILE.py:FUNCTION."""
    selection: Literal["frontier", "paper"] = "frontier"
    """Cell selection: frontier, or paper for the weights of Ecoffet et al."""
    return_by: Literal["restore", "replay"] = "restore"
    """restore a cell's emulator state, or replay its actions, which counts against the budget."""
    batch_size: int = Field(default=16, ge=1, le=MAX_BATCH, alias="batch")
    """Rollouts per round; at least one per core. Results depend on it, not on the core count."""
    shorten_frames: int = Field(default=0, ge=0, alias="shorten")
    """Additional frames to spend on shortening the best trajectories."""
    action_set: ActionSet = "reduced"
    """full: all 18 actions. reduced: 8 in Montezuma's Revenge and Pitfall!, else ALE's minimal."""


class ExploreConfig(SearchConfig):
    trajectory_count: int = Field(default=2, ge=2, le=MAX_TRAJECTORY_COUNT, alias="runs")
    """Distinct best trajectories to save. `cycle` uses two as references for a single video."""
    clip_count: int = Field(default=1500, gt=0, alias="clips")
    """Clips of control pairs for the embedder. Each emulates about 500 more frames."""
