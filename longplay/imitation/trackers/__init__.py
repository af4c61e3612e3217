"""Progress trackers, which locate an episode along a demonstration."""
