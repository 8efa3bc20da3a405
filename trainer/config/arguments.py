"""Hydra's flags, such as --multirun, apart from the key=value words around them."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from trainer.system.errors import UserError


class Arguments(argparse.Namespace):
    overrides: list[str]
    multirun: bool
    # --cfg job prints the settings, or only those under `package`, and runs nothing.
    prints_settings: str | None
    package: str | None
    folders: list[str]
    config_name: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(message, "settings are written as key=value, and --help lists them")


def parse_arguments(words: Sequence[str]) -> Arguments:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c", choices=["job"], dest="prints_settings")
    parser.add_argument("--resolve", action="store_true")  # --cfg job always resolves
    parser.add_argument("--package", "-p")
    spellings = "--config-dir", "-cd", "--config-path", "-cp"
    parser.add_argument(*spellings, type=_folder, action="append", default=[], dest="folders")
    parser.add_argument("--config-name", "-cn")
    return parser.parse_intermixed_args(words, Arguments())


def _folder(text: str) -> str:
    folder = Path(text).expanduser().absolute()
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder", "a YAML file is given as config=FILE")
    return str(folder)
