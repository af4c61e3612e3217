"""Longplay learns to play hard-exploration Atari games from gameplay videos."""

import os

# By default, OpenMP threads spin at each barrier, so one busy core stalls every other thread.
# The runtime reads this once, when PyTorch is imported. Child processes inherit it.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
