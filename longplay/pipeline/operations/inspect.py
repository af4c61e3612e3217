"""The command `inspect`: report the alignment of a video."""

from pathlib import Path
from typing import Any

from longplay.common.files import check_output_path
from longplay.pipeline.arguments import resolve_game
from longplay.pipeline.runtime.output_guard import OutputGuard
from longplay.pipeline.workspace.video_list import VideoEntry
from longplay.pipeline.workspace.video_loading import open_aligned_video
from longplay.video.alignment.contact_sheet import draw_alignment_sheet
from longplay.video.drawing import write_image


def inspect_video(
    entry: VideoEntry, game: str | None, sheet_path: Path | None, force: bool = False
) -> tuple[dict[str, Any], str]:
    """Return the alignment's metrics and summary, and write a contact sheet to `sheet_path`."""
    if sheet_path:
        check_output_path(sheet_path, ".png")
    game = resolve_game(game)
    # The command excludes the crop and the times, which users adjust between calls.
    guard = OutputGuard(["inspect", Path(entry.source)], force)
    with (
        guard.protect_paths([sheet_path] if sheet_path else []),
        open_aligned_video(entry, game) as result,
    ):
        if sheet_path:
            write_image(sheet_path, draw_alignment_sheet(result, game))
    metrics = result.metadata.model_dump(mode="json") | {
        "duration_s": round(result.duration, 3),
        "has_audio": result.video.has_audio,
    }
    return metrics, result.format_summary()
