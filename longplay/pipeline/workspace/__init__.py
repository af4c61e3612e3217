"""The files of a workspace: their paths, the YAML that users edit, and the videos."""
