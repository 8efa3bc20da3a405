"""Triton reads TRITON_INTERPRET when it is imported, so each mode gets a process of its own."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec

import pytest


@contextmanager
def triton_process(**environment):
    """Yields `call(function, *arguments)`, which runs an importable function in that process."""
    if find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            pool.submit(int).result()  # starts the process
        yield lambda function, *arguments: pool.submit(function, *arguments).result()
