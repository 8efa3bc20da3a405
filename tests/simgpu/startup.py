"""Runs as each simulated Python starts: torch and Triton are patched when they are imported."""

import importlib
import importlib.util
import sys
from pathlib import Path


class PatchAfterImport:
    """An import hook that imports a patch as soon as the module that it patches has loaded."""

    def __init__(self, patches):
        self.patches = patches

    def find_spec(self, name, path, target=None):
        # Taking the name out lets the other finders answer the question below.
        patch = self.patches.pop(name, None)
        if patch is None:
            return None
        spec = importlib.util.find_spec(name)
        self.patches[name] = patch  # a caller may only be asking whether it is installed
        if spec is None:
            return None
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            importlib.import_module(patch)

        spec.loader.exec_module = load_and_patch
        return spec


def load_package():
    """Imports this folder as `simgpu`, and leaves the program's `sys.path` as it is."""
    spec = importlib.util.spec_from_file_location("simgpu", Path(__file__).with_name("__init__.py"))
    sys.modules["simgpu"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["simgpu"])


# A virtual environment reads its .pth files twice.
if __name__ == "__main__" and "simgpu" not in sys.modules:
    load_package()
    patches = {"torch": "simgpu.patch_torch", "triton": "simgpu.patch_triton"}
    sys.meta_path.insert(0, PatchAfterImport(patches))
