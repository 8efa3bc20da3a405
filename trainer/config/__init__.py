"""Typed settings. Each is declared with its meaning in a dataclass, and its default is in conf/."""

from pathlib import Path

CONF = Path(__file__).parent.parent / "conf"
