"""The data sets and class lists that the package knows by name."""
