"""Settings -> a checked job -> the loop -> a run folder."""
