"""Self-supervised training of an embedder."""
