"""Bytes to pixels, and pixels to a pack's records."""
