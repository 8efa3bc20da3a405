"""Whether this process's reads have lately gone to a disk.

Asking ahead for a batch's records lets a slow disk fetch them side by side. For a pack that is in
memory it only adds work: a third more, when the GPU decodes.
"""

import resource

# A read from a disk counts for this many batches.
COLD_BATCHES = 100


class DiskWatch:
    def __init__(self) -> None:
        self._reads = -1
        self._batches_left = 0

    def is_cold(self) -> bool:
        """Ask once for each batch."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        reads = usage.ru_inblock + usage.ru_majflt
        self._batches_left = COLD_BATCHES if reads != self._reads else self._batches_left - 1
        self._reads = reads
        return self._batches_left > 0


DISK = DiskWatch()
