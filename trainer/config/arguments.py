"""Hydra's flags, such as --multirun, apart from the key=value words around them."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from trainer.system.errors import UserError


@dataclass(frozen=True)
class Arguments:
    overrides: list[str]
    multirun: bool
    # --cfg job prints the settings, or only those under `package`, and runs nothing.
    prints_settings: bool
    package: str | None
    folders: tuple[str, ...]
    config_name: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message, "settings are written as key=value, and --help lists them")


def parse_arguments(words: Sequence[str]) -> Arguments:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # --cfg job always resolves
    parser.add_argument("--package", "-p")
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp", action="append", default=[])
    parser.add_argument("--config-name", "-cn")
    flags = parser.parse_intermixed_args(words)
    folders = [Path(folder).expanduser().absolute() for folder in flags.config_dir]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder", "a YAML file is given as config=FILE")
    return Arguments(
        overrides=flags.overrides,
        multirun=flags.multirun,
        prints_settings=bool(flags.cfg),
        package=flags.package,
        folders=tuple(map(str, folders)),
        config_name=flags.config_name,
    )
