"""The simulator's NCCL gives each rank what the real one would."""

import os

from tests.runs import started


def test_two_ranks_make_every_kind_of_exchange(simulator):
    options = {
        "launcher": ("-m", "tests.simgpu.exchanges"),
        "env": os.environ | {"SIMGPU_COUNT": "2"},
    }
    with started(0, "store", **options) as first, started(1, "store", **options) as second:
        errors = [rank.communicate(timeout=120)[1] for rank in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), errors
