"""Write docs/reference.md from the settings' own descriptions: python scripts/reference.py"""

from pathlib import Path

from trainer.config.help import opening
from trainer.config.reference import Entry, entries
from trainer.config.schema import MODULES

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
INTRODUCTION = """\
# Reference

This page lists every command and every setting. `python scripts/reference.py` writes it from the
descriptions that `trainer COMMAND --help-all` prints, so change those and not this page.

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


def listed(keys: list[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)


def named(keys: list[str], source: str) -> str:
    """Some of the settings of `source`, in few words."""
    offered = [entry.key for entry in entries(source)]
    left_out = [key for key in offered if key not in keys]
    if len(left_out) < len(offered) / 4:
        return f"all settings but {listed(left_out)}"
    names = [listed([key]) for key in keys if "." not in key]
    for group in dict.fromkeys(key.partition(".")[0] for key in keys if "." in key):
        taken = [key for key in keys if key.startswith(f"{group}.")]
        others = [key for key in left_out if key.startswith(f"{group}.")]
        if len(taken) <= len(others):
            names.append(listed(taken))
        else:
            names.append(f"`{group}.*` (not {listed(others)})" if others else f"`{group}.*`")
    return ", ".join(names)


def page() -> str:
    # The other commands on trained weights share most of their settings with eval.
    commands = list(dict.fromkeys(["train", "eval", *MODULES]))
    links = ", ".join(f"[{command}](#{command})" for command in commands)
    lines = [INTRODUCTION, f"The commands are {links}.", ""]
    # A setting has a row under the first command that takes it, and is only named after that.
    sources: dict[Entry, str] = {}
    for command in commands:
        purpose, examples = opening(command)
        lines += [f"## {command}", "", purpose, "", "```sh", *examples, "```", ""]
        shared: dict[str, list[str]] = {}
        own = []
        for entry in entries(command):
            source = sources.setdefault(entry, command)
            if source == command:
                own.append(entry)
            else:
                shared.setdefault(source, []).append(entry.key)
        lines += table(own) if own else []
        sentences = [f"As in [{name}](#{name}): {named(shared[name], name)}." for name in shared]
        lines += [" ".join(sentences), ""] if shared else []
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
