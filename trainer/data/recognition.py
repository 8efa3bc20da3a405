"""Finding a run's images again in a data set that may have been moved, renamed or added to."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trainer.data.classes import spelt_as
from trainer.data.contents import UNKNOWN, Contents, Mask, among, contents_of
from trainer.data.index import Index
from trainer.data.record import Coverage, DataRecord
from trainer.data.splits import sample_rows


@dataclass(frozen=True, eq=False)
class Pool:
    """The images that a run's record is compared with. They are read only if need be."""

    index: Index

    @cached_property
    def contents(self) -> Contents:
        return contents_of(self.index)

    def everything(self) -> Mask:
        return np.ones(len(self.index), bool)

    def among(self, known: Contents) -> Mask:
        return among(self.contents, known) if len(known) else ~self.everything()

    def trained_on(self, record: DataRecord) -> Mask:
        return self.among(record.trained) | self.among(record.inherited)

    def is_training_data(self, record: DataRecord) -> bool:
        """Whether most of the training images that the record lists are here."""
        return len(record.trained) > 0 and _is_most(among(record.trained, self.contents))

    def held_out(self, record: DataRecord) -> Mask:
        """The images that the run is known to have held out."""
        if not record.held_out:
            return ~self.everything()
        by_name = record.held_out.find(self.index)
        if len(record.validated):
            return self._held_out_by_content(record, by_name)
        if record.coverage is not Coverage.SAMPLE:
            return ~self.everything()
        # A large run knows them by name, and names count only among its own training images.
        if by_name.any() and not by_name.all():
            others = self.index.select(~by_name)
            if _is_most(among(contents_of(others.select(sample_rows(others))), record.trained)):
                return by_name
        if self.is_training_data(record):
            return record.held_out.find_alike(self.index)
        return ~self.everything()

    def _held_out_by_content(self, record: DataRecord, by_name: Mask) -> Mask:
        """A copy that was added since is not taken too. The image with the old name goes first."""
        # An unreadable file has only its name, and must still be reported.
        rows = np.flatnonzero(self.among(record.validated) | (by_name & (self.contents == UNKNOWN)))
        rows = rows[np.argsort(~by_name[rows], kind="stable")]
        wanted = Counter(record.validated.tolist())
        chosen = ~self.everything()
        for row, content in zip(rows, self.contents[rows].tolist(), strict=True):
            chosen[row] = wanted[content] > 0
            wanted[content] -= 1
        return chosen

    def renamed_classes(self, record: DataRecord, classes: list[str]) -> dict[str, str]:
        """Class names that the run did not have -> the class whose validation images they hold."""
        present = set(spelt_as(self.index.classes, classes))
        strange = present - set(classes)
        if not strange or not len(record.validated_labels):
            return {}
        labels_of: dict[int, set[int]] = {}
        pairs = zip(record.validated.tolist(), record.validated_labels.tolist(), strict=True)
        for content, label in pairs:
            labels_of.setdefault(content, set()).add(label)
        candidates: dict[str, set[int]] = {}
        for row in np.flatnonzero(self.among(record.validated)):
            name = self.index.classes[self.index.labels[row]]
            labels = labels_of[int(self.contents[row])]
            candidates[name] = candidates.get(name, labels) & labels
        former = {
            name: classes[min(found)] for name, found in candidates.items() if len(found) == 1
        }
        # If the old name is still there, the images were relabelled and the class was not renamed.
        return {name: old for name, old in former.items() if name in strange and old not in present}


def _is_most(mask: Mask) -> bool:
    return 2 * int(mask.sum()) > len(mask)
