"""Progress bars with the remaining time, on standard error."""

import sys
import threading

from tqdm import tqdm

_are_bars_hidden = False
# The default lock is a semaphore, which a killed process would leak.
tqdm.set_lock(threading.RLock())


def hide_progress_bars() -> None:
    """Disable the progress bars of this process, whose parent shows its own."""
    global _are_bars_hidden
    _are_bars_hidden = True


def make_progress_bar(
    description: str, total: int | None, unit: str, visible: bool = True, initial: int = 0
) -> tqdm:
    # Each refresh adds a line to a log file.
    refresh_interval_s = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=f" {unit}",
        unit_scale=total is None or total >= 10_000,
        mininterval=refresh_interval_s,
        maxinterval=2 * refresh_interval_s,
        smoothing=0.05,
        delay=1,
        disable=_are_bars_hidden or not visible,
    )
