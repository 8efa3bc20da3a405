"""The only code that knows an old format."""
