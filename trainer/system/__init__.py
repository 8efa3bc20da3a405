"""Errors, messages, files, processes and hardware: what every other layer stands on."""
