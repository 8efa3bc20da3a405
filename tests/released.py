"""A released version, taken from the git history, to make the files that users already have."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

FIRST, SECOND = "7557a15", "797284a"
ROOT = Path(__file__).parent.parent


class Released:
    def __init__(self, folder, commit=FIRST):
        self.folder = folder
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"this copy has no git history back to {commit}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def python(self, code, *arguments):
        """What `code` prints when `import trainer` finds the released package."""
        done = subprocess.run(
            [sys.executable, "-P", "-c", code, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(self.folder)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def __call__(self, *words):
        return json.loads(self.python("from trainer.cli import main; main()", *words, "json=true"))
