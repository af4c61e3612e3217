"""Downloading, decoding, aligning, storing and simulating videos."""
