"""The HTML report that the last stage of `dvc repro` writes."""
