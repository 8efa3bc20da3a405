"""Layouts -> one index -> bytes -> uint8 crops -> batches."""
