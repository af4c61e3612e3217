"""Cell representations, which map many states of an environment to one archive key."""
