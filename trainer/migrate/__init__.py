"""The only code that knows an earlier format. It turns an old file into today's as it is read."""
