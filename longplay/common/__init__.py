"""Errors, configs, stored files, worker pools and training checkpoints, used by every package."""
