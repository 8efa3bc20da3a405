"""Rows of an index to batches of pixels."""
