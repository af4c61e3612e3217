"""The workspace's video list, data/demos.yaml."""

import re
from itertools import permutations
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, model_validator

from longplay.common import urls
from longplay.common.config import Config
from longplay.common.errors import LongplayError
from longplay.common.timestamps import parse_time
from longplay.pipeline.workspace import private_urls
from longplay.pipeline.workspace.paths import DEMOS_FILE, VIDEOS_DIR
from longplay.pipeline.workspace.yaml_edit import edit_yaml
from longplay.pipeline.workspace.yaml_io import add_line_to_errors, read_config

# A video's name becomes a stage name, a directory name and a shell argument.
NAME_PATTERN = re.compile(r"[a-z][a-z0-9_-]{0,59}")
Role = Literal["follow", "train", "test"]


def _parse_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if (seconds := parse_time(value)) is None:
        raise ValueError("expected seconds, M:SS, H:MM:SS, or units as in 90s and 1h2m30s")
    return seconds


def _split_crop(value: Any) -> Any:
    numbers = re.split(r"\s*,\s*|\s+", value.strip()) if isinstance(value, str) else value
    if isinstance(numbers, list) and len(numbers) != 4:
        raise ValueError("expected four numbers: X,Y,W,H")
    return numbers


Seconds = Annotated[NonNegativeFloat, BeforeValidator(_parse_seconds)]
CropLength = Annotated[float, Field(ge=16)]
Crop = Annotated[tuple[float, float, CropLength, CropLength], BeforeValidator(_split_crop)]


class VideoEntry(Config):
    source: str = Field(min_length=1)
    role: Role = "train"
    start: Seconds | None = None
    end: Seconds | None = None
    crop: Crop | None = None
    look: NonNegativeInt = 0
    """For a trajectory: the capture style seed of its rendered video."""
    public_url: bool = False
    """For a URL: it contains no credentials, so the list stores all of it."""

    @property
    def is_url(self) -> bool:
        return urls.is_web_url(self.source)

    @property
    def is_trajectory(self) -> bool:
        return not self.is_url and self.source.lower().endswith(".json")

    @property
    def provenance(self) -> dict[str, Any]:
        """The fields that determine the video's frames."""
        return self.model_dump(mode="json", exclude={"role", "public_url"})

    @model_validator(mode="before")
    @classmethod
    def _apply_url_times(cls, values: Any) -> Any:
        """Validate a URL, and use its `t` parameter if neither `start` nor `end` contradicts it."""
        source = values.get("source") if isinstance(values, dict) else None
        if not isinstance(source, str) or not urls.is_web_url(source):
            return values
        urls.check_url(source)
        url_times = dict(zip(("start", "end"), urls.parse_url_times(source), strict=False))
        if not url_times or values.get("start") is not None:
            return values
        if values.get("end") is None:
            return values | url_times
        end = parse_time(str(values["end"])) or 0
        return values | {"start": url_times["start"]} if url_times["start"] < end else values

    @model_validator(mode="after")
    def _check_time_range(self) -> Self:
        start = self.start or 0
        if self.end is not None and self.end <= start:
            raise ValueError(f"end must come after start, but end={self.end:g} and start={start:g}")
        return self


class _VideoListFile(Config):
    demos: dict[Any, VideoEntry] | None


def read_video_list() -> dict[str, VideoEntry]:
    """Return the entry for each name, after moving any private URL out of the shared files."""
    entries = _parse_video_list()
    if _list_private_sources(entries):
        with private_urls.lock_video_list(), edit_yaml(DEMOS_FILE) as editor:
            references = private_urls.create_references(_list_private_sources(_parse_video_list()))
            private_urls.store_references(references)
            editor.replace_strings(references)
        entries = _parse_video_list()
    private_urls.migrate_stored_urls({entry.source for entry in entries.values()})
    return entries


def _parse_video_list() -> dict[str, VideoEntry]:
    entries = read_config(DEMOS_FILE, _VideoListFile).demos or {}
    for name in entries:
        with add_line_to_errors(DEMOS_FILE, "demos", name):
            check_video_name(name)
    return entries


def _list_private_sources(entries: dict[str, VideoEntry]) -> list[str]:
    sources = [entry.source for entry in entries.values() if not entry.public_url]
    return list(filter(urls.has_private_parts, sources))


def check_video_name(name: object) -> None:
    if not isinstance(name, str) or not NAME_PATTERN.fullmatch(name):
        raise LongplayError(
            f"{urls.redact_urls(repr(name))} cannot name a video; "
            "use up to 60 characters from a-z, 0-9, - and _, beginning with a letter"
        )


def check_held_out(entries: dict[str, VideoEntry]) -> None:
    """Reject a test video whose frames are also training data under another name."""
    for (name, entry), (other_name, other) in permutations(entries.items(), 2):
        overlaps = max(entry.start or 0, other.start or 0) < min(entry.end or inf, other.end or inf)
        has_same_style = entry.look == other.look or not entry.is_trajectory
        is_same_video = entry.source == other.source and has_same_style
        if entry.role == "test" and other.role != "test" and is_same_video and overlaps:
            raise LongplayError(
                f"{name} cannot have the role test, since {other_name} trains on the same video; "
                "separate them with start and end, or remove one"
            )


def get_training_names(entries: dict[str, VideoEntry], network: str) -> list[str]:
    """Return the embedder's training videos. The paper's network holds out the followed one."""
    roles = ("train",) if network == "paper" else ("train", "follow")
    if not (names := [name for name, entry in entries.items() if entry.role in roles]):
        raise LongplayError(
            "the paper's network never trains on the followed video; "
            "run longplay add SOURCE --role train"
        )
    return names


def get_followed_name(entries: dict[str, VideoEntry]) -> str:
    names = [name for name, entry in entries.items() if entry.role == "follow"]
    if not names:
        raise LongplayError("there is no video to follow; run longplay add SOURCE --role follow")
    if len(names) > 1:
        raise LongplayError(
            f"{DEMOS_FILE}: only one of {', '.join(names)} may have the role follow"
        )
    return names[0]


def find_fetched_file(name: str) -> Path:
    if not (path := next((VIDEOS_DIR / name).glob(f"{name}*"), None)):
        raise LongplayError(f"{name} is not fetched yet; run longplay prepare")
    return path
