"""Routes (room visits, waypoints and pickups), extracted from a video or from a trajectory."""
