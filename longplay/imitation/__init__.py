"""Learning from a demonstration: video checkpoints, guided search and robustification."""
