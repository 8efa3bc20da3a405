"""`python -m tests.gpu ARGS` runs `pytest ARGS` on a card, or else on the simulator."""

import os
import sys

import torch

from tests.simgpu.runner import Unavailable, become_python, prepare

pytest = ["-m", "pytest", *sys.argv[1:]]
if torch.cuda.is_available():
    print(f"The GPU tests run on a card: {torch.cuda.get_device_name()}.", flush=True)
    # With `-n auto`, several workers would otherwise compete for the card's memory.
    os.environ.setdefault("PYTEST_XDIST_AUTO_NUM_WORKERS", "1")
else:
    try:
        environment = prepare()
    except Unavailable as reason:
        # tests/conftest.py gives this as each test's reason to skip, or in CI to fail.
        os.environ["TRAINER_TEST_NO_GPU"] = f"there is no card, and no simulator: {reason}"
        print(f"The GPU tests cannot run: {os.environ['TRAINER_TEST_NO_GPU']}.", flush=True)
    else:
        print("The GPU tests run on the simulator, since there is no card.", flush=True)
        become_python(pytest, environment)
os.execv(sys.executable, [sys.executable, *pytest])
