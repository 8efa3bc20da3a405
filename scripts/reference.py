"""Write docs/reference.md from the settings' own descriptions: python scripts/reference.py"""

from pathlib import Path

from trainer.config.help import first_sentence, opening
from trainer.config.reference import Entry, entries, grouped
from trainer.config.schema import MODULES

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
INTRODUCTION = """\
# Reference

This page lists every command and every setting. `python scripts/reference.py` writes it from the
descriptions that `trainer COMMAND --help` prints, so change those and not this page.

A setting is written as `key=value`. Add `--cfg job` to any command to see the values that it would
run with, including those that the recipe sets. An empty default means `null`. A setting with a
condition is refused when it is given a value of its own and the condition does not hold.
[Experiments](experiments.md) covers YAML files, sweeps and interpolation.
"""


def cell(text: str) -> str:
    return text.replace("|", r"\|").replace("*", r"\*").replace("<", "&lt;")


def table(rows: list[Entry]) -> list[str]:
    lines = ["| key | meaning | values | default |", "|---|---|---|---|"]
    for entry in rows:
        meaning = entry.description
        if entry.condition:
            meaning += f" Used with {entry.condition}."
        default = f"`{entry.default}`" if entry.default else entry.default_note
        lines.append(f"| `{entry.key}` | {cell(meaning)} | {entry.values} | {default} |")
    return [*lines, ""]


def train_section() -> list[str]:
    lines = []
    for group, rows in grouped(entries("train")):
        if group:
            lines += [f"### {group}", ""]
        lines += table(rows)
    return lines


def other_section(command: str) -> list[str]:
    """Keys that mean the same as in train are only named."""
    trains = entries("train")
    meanings = {(entry.key, entry.description) for entry in trains if "." in entry.key}
    own, shared = [], []
    for entry in entries(command):
        is_shared = entry in trains or (entry.key, entry.description) in meanings
        (shared if is_shared else own).append(entry)
    keys = [entry.key for entry in shared]
    for group in {key.partition(".")[0] for key in keys if "." in key}:
        members = [entry.key for entry in trains if entry.key.startswith(f"{group}.")]
        if set(members) <= set(keys):
            keys[keys.index(members[0])] = f"{group}.*"
            keys = [key for key in keys if key not in members]
    listed = ", ".join(f"`{key}`" for key in keys)
    return [*(table(own) if own else []), f"It shares these with [train](#train): {listed}.", ""]


def page() -> str:
    commands = sorted(MODULES, key=lambda command: command != "train")
    lines = [INTRODUCTION, "| command | what it does |", "|---|---|"]
    lines += [f"| [{name}](#{name}) | {first_sentence(name)} |" for name in commands]
    lines.append("")
    for command in commands:
        purpose, examples = opening(command)
        lines += [f"## {command}", "", purpose, "", "```sh", *examples, "```", ""]
        lines += train_section() if command == "train" else other_section(command)
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
