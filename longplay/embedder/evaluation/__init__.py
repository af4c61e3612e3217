"""Metrics of an embedding: cycle-consistency, alignment and classifier accuracy."""
