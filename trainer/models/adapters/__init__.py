"""Networks that other libraries define."""
