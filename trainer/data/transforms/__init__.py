"""Crops, test views, colour and normalisation."""
