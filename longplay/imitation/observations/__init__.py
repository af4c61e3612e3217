"""Observation builders that use an embedder or a route."""
