"""A module for each command. Its docstring opens the command's help, and `CONFIG` is its class."""
