"""A data set as a few large files that load quickly."""
