"""Command-line words -> Hydra overrides, so that any path works as typed."""

import os

from hydra.core.override_parser.types import Quote, QuotedString

from trainer.config.schema import SCHEMAS
from trainer.config.setting import declared
from trainer.system.errors import UserError

PATH_KEYS = {
    key for schema in SCHEMAS.values() for key, setting in declared(schema) if setting.is_path
}
PATH_LIST_KEYS = {"checkpoint", "images", "plugins"}


def quote_paths(words: list[str], multirun: bool) -> list[str]:
    return [_quote_path(word, multirun) for word in words]


def _quote_path(word: str, multirun: bool) -> str:
    prefix, equals, value = word.partition("=")
    key = prefix.lstrip("+")
    if not equals or key not in PATH_KEYS or value == "null":
        return word

    def exists(text: str) -> bool:
        return os.path.lexists(os.path.expanduser(text))

    def quoted(text: str) -> str:
        if not exists(text) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            text = text[1:-1]
        if not text.strip():
            raise UserError(f"{key} is empty; give it a path")
        return QuotedString(os.path.expanduser(text), Quote.single).with_quotes()

    def listed(text: str) -> str:
        return ",".join(quoted(part.strip()) for part in text.split(","))

    is_list = key in PATH_LIST_KEYS
    if is_list and value.startswith("[") and value.endswith("]") and not exists(value):
        return f"{prefix}=[{listed(value[1:-1])}]"
    sweep = value.split(",") if multirun and key != "output" and not exists(value) else [value]
    return f"{prefix}=" + ",".join(f"[{quoted(one)}]" if is_list else quoted(one) for one in sweep)
