"""Go-Explore guided along the route of a video, to recover the actions that it does not show."""
