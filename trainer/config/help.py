"""`--help` and `--help-all`, from the settings' own descriptions."""

import re
import shutil
import textwrap

from trainer.config.reference import Entry, entries
from trainer.config.schema import MODULES

# What most runs need, in the order of a first command.
_COMMON = (
    *("data.root", "data", "model", "init", "recipe", "epochs", "batch_size", "optimizer.lr"),
    *("data.crop", "devices", "output", "resume"),
)
_FOR_ANY_COMMAND = {
    "--help-all": "List every setting.",
    "--cfg job": "Print the settings and run nothing.",
    "--multirun": "Run every combination of the listed values, as in seed=0,1,2. -m is short.",
    "config=FILE": "Take settings from a YAML file, or from a run folder's config.yaml.",
    "json=true": "Print the result as JSON.",
}


def opening(command: str) -> tuple[str, list[str]]:
    """What the command does, and its examples."""
    purpose, _, examples = (MODULES[command].__doc__ or "").partition("\n\n")
    return " ".join(purpose.split()), examples.splitlines()


def help_text(command: str, lists_all: bool) -> str:
    width = max(60, min(100, shutil.get_terminal_size((100, 0)).columns))
    purpose, examples = opening(command)
    sections = [textwrap.fill(purpose, width), "\n".join(f"  {line}" for line in examples)]
    if command == "train":
        purposes = {name: re.split(r"(?<=\.) ", opening(name)[0])[0] for name in MODULES}
        sections.append(
            _table("Commands, each with a --help. train is the default", purposes, width)
        )
    listed = entries(command) if lists_all else _main_entries(command)
    settings = {entry.key: _explanation(entry) for entry in listed}
    sections.append(_table("Settings, written as key=value", settings, width))
    sections.append(_table("For any command", _FOR_ANY_COMMAND, width))
    return "\n\n".join(sections)


def _main_entries(command: str) -> list[Entry]:
    """The settings that set this command apart from train, and then the common ones."""
    trains, offered = entries("train"), entries(command)
    own = [entry for entry in offered if entry not in trains and "." not in entry.key]
    return own + [entry for key in _COMMON for entry in offered if entry.key == key]


def _explanation(entry: Entry) -> str:
    notes = [entry.values, entry.condition and f"with {entry.condition}"]
    notes.append(f"default: {entry.default}" if entry.default else entry.default_note)
    listed = "; ".join(filter(None, notes))
    return f"{entry.description} [{listed}]" if listed else entry.description


def _table(heading: str, rows: dict[str, str], width: int) -> str:
    indent = max(map(len, rows)) + 4
    wrapper = textwrap.TextWrapper(width, subsequent_indent=" " * indent, break_on_hyphens=False)
    lines = [wrapper.fill(f"  {key}".ljust(indent) + text) for key, text in rows.items()]
    return "\n".join([f"{heading}:", *lines])
