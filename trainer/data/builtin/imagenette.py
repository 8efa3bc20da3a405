"""`data=imagenette`: fast.ai's ten ImageNet classes, fetched and checked by torchvision."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.files import folder_made_once


def downloaded(parent: Path) -> Path:
    return folder_made_once(parent / "imagenette2-320", _download)


def _download(folder: Path) -> None:
    from torchvision.datasets import Imagenette

    say("downloading Imagenette (326 MB)")
    try:
        with redirect_stdout(sys.stderr):
            Imagenette(folder.parent, size="320px", download=True)
    except (OSError, RuntimeError) as error:
        raise UserError(f"could not download Imagenette: {error}") from None
