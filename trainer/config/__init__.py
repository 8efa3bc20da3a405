"""Typed settings. Values and their meanings are in conf/; `checks` says which are allowed."""

from pathlib import Path

CONF = Path(__file__).parent.parent / "conf"
