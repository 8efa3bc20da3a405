"""A dry run computes no floats, so that full sizes take seconds."""

import os

IS_DRY = os.environ.get("SIMGPU_DRY", "") not in ("", "0")
_SMALL = 4096


def dry_work(work, arguments, fresh, targets):
    """Returns what runs in place of `work`.

    Small integers and truths are still computed, since the host decides by them. Other small
    results become zero. `fresh` are the newly made results, and `targets` the host's views of them.
    """
    is_small = all(tensor.numel() <= _SMALL for tensor in arguments + fresh)
    makes_floats = any(tensor.is_floating_point() for tensor in fresh or arguments)
    if is_small and not makes_floats:
        return work

    def zero_small_results():
        for target in targets:
            if target.numel() <= _SMALL:
                target.zero_()

    return zero_small_results
