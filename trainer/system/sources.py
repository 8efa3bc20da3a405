"""Which of a user's files a plugin's code consists of."""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import xxhash


def files_named(folder: Path, module: str) -> list[Path]:
    """The files under `folder` that importing this dotted name runs."""
    parts = module.split(".")
    stems = (folder.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1))
    paths = (path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py"))
    return [path for path in paths if path.is_file()]


def with_imports(files: Iterable[Path], folder: Path) -> list[Path]:
    """`files`, and all that they import from `folder` or relatively, in the order found."""
    found = list(files)
    for file in found:
        found += [path for path in dict.fromkeys(_imported(file, folder)) if path not in found]
    return found


def digest(files: Iterable[Path]) -> str:
    """Changes with the code, and not with its comments or layout."""
    return xxhash.xxh3_64_hexdigest("".join(ast.unparse(_parsed(file)) for file in files).encode())


def _imported(file: Path, folder: Path) -> Iterator[Path]:
    for node in ast.walk(_parsed(file)):
        if isinstance(node, ast.Import):
            base, names = folder, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = file.joinpath(*[".."] * node.level).resolve() if node.level else folder
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for name in names:
            if name.partition(".")[0] != "trainer":  # a plugin may lie in a clone of this package
                yield from files_named(base, name)


def _parsed(file: Path) -> ast.Module:
    with suppress(OSError, SyntaxError, ValueError):  # importing the file reports these
        return ast.parse(file.read_bytes())
    return ast.Module([], [])
