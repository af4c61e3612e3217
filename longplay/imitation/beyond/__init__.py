"""The search beyond the video: Go-Explore that continues from recovered trajectories."""
