"""Typed settings. Each is declared with its meaning in a dataclass, and its default is in conf/."""

from pathlib import Path

CONF = Path(__file__).parent.parent / "conf"
# The settings in a run's folder.
RUN_FILE = "config.yaml"
# Hydra's config groups, such as model: each file in one is an option.
GROUPS = sorted(path.name for path in CONF.iterdir() if path.is_dir() and path.name != "shared")
