"""What a pack holds, judged from a sample of its records."""

from typing import NamedTuple

import numpy as np

from trainer.data.index import Index
from trainer.data.pack import pack_format
from trainer.data.pack.records import survey_alone
from trainer.data.storage import read, read_ahead

SAMPLE = 128
# Past this many pixels in a record, a batch's scratch space takes gigabytes of the card.
LARGEST_SUITABLE = 1 << 20


class Census(NamedTuple):
    gpu_share: float  # of the records
    mean_pixels: float  # of those that the GPU reads

    @property
    def suits_gpu(self) -> bool:
        return self.gpu_share >= 0.5 and self.mean_pixels <= LARGEST_SUITABLE


def take_census(index: Index) -> Census:
    quality = pack_format.stored_quality(index)
    locations = index.locations(index.spaced(SAMPLE))
    read_ahead(locations)
    pixels = np.array([survey_alone(read(location), quality)[1] for location in locations])
    readable = np.count_nonzero(pixels)
    return Census(readable / len(pixels), pixels.sum() / max(1, readable))
