"""A pack's records -> training crops, on the card. `source` can be imported without Triton."""
