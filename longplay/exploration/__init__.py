"""Exploration methods that need no video."""
