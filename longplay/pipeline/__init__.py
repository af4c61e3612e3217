"""Workspaces, DVC stages, and the operations that the command line and the API call."""
