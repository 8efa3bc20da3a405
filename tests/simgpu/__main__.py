"""`python -m tests.simgpu ARGS` runs `python ARGS`, and all that it starts, on simulated cards."""

import sys

from .runner import Unavailable, become_python, prepare

try:
    environment = prepare()
except Unavailable as reason:
    sys.exit(f"the simulator cannot run: {reason}")
become_python(sys.argv[1:], environment)
