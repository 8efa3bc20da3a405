"""What a new run measures in its training images."""
