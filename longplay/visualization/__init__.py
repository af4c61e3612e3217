"""Figures, contact sheets and videos that show what the methods did."""
