"""Typed settings. Values and their meanings are in conf/; `checks` says which are allowed."""
