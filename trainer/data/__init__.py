"""A description of a data set -> one index -> bytes -> uint8 crops -> batches."""
