"""The process's random generators: PyTorch's, NumPy's and Python's. A network may use any."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


@contextmanager
def own_random_state(device: torch.device = CPU) -> Iterator[None]:
    """Whatever is seeded or drawn inside, the caller's generators go on as if nothing was."""
    pythons, numpys = random.getstate(), np.random.get_state()
    cards = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(cards, device_type=device.type if cards else "cuda"):
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


def seed_generators(device: torch.device, seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
