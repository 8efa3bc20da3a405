"""Fast forms of standard operations. Each has a plain float64 twin in the tests."""
