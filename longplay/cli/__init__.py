"""The command line. Each command imports what it needs when called, so that all start fast."""
