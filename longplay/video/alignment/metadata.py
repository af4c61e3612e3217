"""The result of alignment, as stored in alignment.json beside a video's shards."""

from typing import Literal, Self

from pydantic import Field, model_validator

from longplay.common.config import Config
from longplay.common.errors import LongplayError
from longplay.common.timestamps import MAX_SOURCE_HOURS
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.video.decode import Box

StartLabel = Literal["start", "first room", "mid-game", "unknown"]


class AlignmentMetadata(Config):
    screen: Box
    """The complete 160x210 screen, in displayed pixels."""
    start_s: float = Field(ge=0, le=MAX_SOURCE_HOURS * 3600)
    end_s: float | None
    match: float | None
    """The screen's correlation with a room template. None in older files with a crop."""
    begins: StartLabel | None = None
    """With "first room", the game is past its start. None in older files with a crop."""
    sound_lag_s: float | None = None
    """The audio offset that was corrected, positive if late; None if it was not measurable."""

    def get_step_time(self, step: int) -> float:
        """Return the time in the source video of `step` of the aligned video, in seconds."""
        return self.start_s + step / STEPS_PER_SECOND

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if min(self.screen.width, self.screen.height) <= 0:
            raise ValueError("screen must have a positive width and height")
        if self.end_s is not None and self.end_s < self.start_s:
            raise ValueError(f"end_s is {self.end_s}, which is before start_s, {self.start_s}")
        return self


def make_mid_game_error(name: str) -> LongplayError:
    return LongplayError(
        f"{name} begins in mid-game, and an agent begins at the start; give it the role train "
        "and follow another video, or set its start to where a new game begins"
    )
