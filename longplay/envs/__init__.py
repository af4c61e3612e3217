"""The Atari emulator, per-game data, trajectories and vector environments."""
