"""`--help`, from the settings' own descriptions."""

import re
import shutil
import textwrap

from trainer.config.reference import Entry, entries, grouped
from trainer.config.schema import MODULES

_KEY_WIDTH = 26
_FLAGS = {
    "config=FILE": "Take settings from a YAML file, or from a run folder's config.yaml.",
    "--multirun, -m": "Run every combination of the listed values, as in seed=0,1,2.",
    "--cfg job": "Print the settings and run nothing.",
}


def opening(command: str) -> tuple[str, list[str]]:
    """What the command does, and its examples."""
    text = MODULES[command].__doc__ or ""
    examples = re.findall(r"^trainer .*", text, re.MULTILINE)
    return " ".join(re.sub(r"(?m)^trainer .*", "", text).split()), examples


def first_sentence(command: str) -> str:
    return re.split(r"(?<=\.) ", opening(command)[0])[0]


def help_text(command: str) -> str:
    width = max(60, min(100, shutil.get_terminal_size((100, 0)).columns))
    purpose, examples = opening(command)
    lines = [textwrap.fill(purpose, width), "", *(f"  {example}" for example in examples)]
    as_in_train = []
    for group, rows in grouped(entries(command)):
        if command != "train" and group not in ("", "data"):
            as_in_train.append(f"{group}.*")
            continue
        lines += ["", f"{group}.*" if group else "Settings, written as key=value"]
        lines += [_row(entry.key, _explanation(entry), width) for entry in rows]
    if as_in_train:
        lines += ["", textwrap.fill(f"`trainer --help` lists {', '.join(as_in_train)}.", width)]
    lines += ["", "For any command", *(_row(flag, text, width) for flag, text in _FLAGS.items())]
    if command == "train":
        lines += ["", "Commands, each with its own --help. train is the default."]
        lines += [_row(name, first_sentence(name), width) for name in MODULES]
    return "\n".join(lines)


def _explanation(entry: Entry) -> str:
    notes = [entry.values, entry.condition and f"with {entry.condition}"]
    notes.append(f"default: {entry.default}" if entry.default else entry.default_note)
    listed = "; ".join(filter(None, notes))
    return f"{entry.description} [{listed}]" if listed else entry.description


def _row(key: str, text: str, width: int) -> str:
    start = f"  {key} ".ljust(_KEY_WIDTH)
    indent = " " * _KEY_WIDTH
    lines = textwrap.wrap(text, width - _KEY_WIDTH, break_on_hyphens=False)
    if len(start) > _KEY_WIDTH:
        start = f"{start.rstrip()}\n{indent}"
    return start + f"\n{indent}".join(lines)
