"""Runtime support for operations: locks, resuming, code fingerprints and output protection."""
