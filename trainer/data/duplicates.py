"""Near-duplicates without a network: the detail of small thumbnails, under flips and turns.

A signature can be turned back into a thumbnail, so it never leaves the cache.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import cv2
import numpy as np
import xxhash

from trainer.data import contents
from trainer.data.codecs.decode import Decoding, Unreadable, open_photo, whole
from trainer.data.contents import UNKNOWN, Mask
from trainer.data.index import Index, Rows
from trainer.data.storage import read
from trainer.system.files import cache_folder

# Above this many images, the search would hold up training or `eval`.
SEARCH_LIMIT = 30_000
# The similarity of near-duplicates, and that of a copy which was saved again or resized.
ALIKE, SAME = 0.9, 0.98
# The most by which a copy's colours differ, in levels of 255, in any cell of a 4 x 4 grid.
COLOUR_TOLERANCE = 10
# Each image keeps this many of its closest matches.
NEIGHBOURS = 16
# Past this many images, each is compared only with those that share one of its closest pivots.
COMPARED_ALL, PIVOTS_EACH = 20_000, 4

SIDE, KEPT, GRID = 32, 12, 4
_SIGNATURE = np.dtype(
    [("content", "<u8"), ("detail", "<f2", (KEPT, KEPT)), ("colours", "u1", (GRID, GRID, 3))]
)
# `upright` and `turned` say that the two are copies as they are, or after a flip or a turn.
PAIR = np.dtype(
    [("row", "<i8"), ("other", "<i8"), ("similarity", "<f4"), ("upright", "?"), ("turned", "?")]
)
# Photos of one scene share their coarsest shapes. Weighing by frequency leaves what differs.
_WEIGHTS = np.hypot(*np.mgrid[:KEPT, :KEPT]).astype(np.float32)
_SIGNS = np.float32(-1) ** np.arange(KEPT, dtype=np.float32)
# Whether to transpose, and whether to flip the rows and the columns. The first changes nothing.
_TURNS = [(swap, down, across) for swap in (0, 1) for down in (0, 1) for across in (0, 1)]
# How many similarities are held at once.
_BLOCK = 1 << 21


def similar_pairs(these: Index, those: Index, decoding: Decoding) -> np.ndarray:
    """The `PAIR`s that are alike. Of equal files in `those`, only the first is ever the other."""
    ours, theirs = contents.known(these), contents.known(those)
    key = xxhash.xxh3_128(repr([decoding, these.storage, those.storage, len(ours)]).encode())
    key.update(np.concatenate([ours, theirs]).tobytes())
    path = cache_folder("duplicates") / f"{key.hexdigest()}.npy"
    if (pairs := contents.load_cached(path, PAIR)) is None:
        queries = _signatures(these, decoding)
        references = queries if those is these else _signatures(those, decoding)
        pairs = _pairs(queries, references)
        contents.save_cached(path, pairs, those)
    return pairs


def copies_among(scored: Index, trained: Index, decoding: Decoding) -> Mask:
    """The images that are training images, saved again or resized."""
    pairs = copy_pairs(scored, trained, similar_pairs(scored, trained, decoding))
    return np.isin(np.arange(len(scored)), pairs["row"])


def copy_pairs(these: Index, those: Index, pairs: np.ndarray) -> np.ndarray:
    """A mirror image under another label is no copy, since arrows and letters differ just so."""
    ours = np.array(these.classes)[these.labels[pairs["row"]]]
    theirs = np.array(those.classes)[those.labels[pairs["other"]]]
    return pairs[pairs["upright"] | (pairs["turned"] & (ours == theirs))]


def _signatures(index: Index, decoding: Decoding) -> np.ndarray:
    hashes = contents.known(index)
    path = contents.cache_file("signatures", index, decoding)
    cached = contents.load_cached(path, _SIGNATURE)
    cached = np.empty(0, _SIGNATURE) if cached is None else cached
    distinct, rows = np.unique(hashes, return_index=True)
    if len(missing := np.sort(rows[~np.isin(distinct, cached["content"])])):
        new = contents.in_chunks("compare", index, missing, partial(_measured, index, decoding))
        new["content"] = hashes[missing]
        cached = np.concatenate([cached, new])
        cached = cached[np.argsort(cached["content"])]
        contents.save_cached(path, cached, index)
    return cached[np.searchsorted(cached["content"], hashes)]


def _measured(index: Index, decoding: Decoding, rows: Rows) -> np.ndarray:
    """An unreadable image has no detail, and so is like no other."""
    signatures = np.zeros(len(rows), _SIGNATURE)
    for signature, location in zip(signatures, index.locations(rows), strict=True):
        with suppress(Unreadable):
            pixels = whole(open_photo(read(location), decoding, known_sound=True), 2 * SIDE)
            small = cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
            grey = cv2.cvtColor(small.astype(np.float32), cv2.COLOR_RGB2GRAY)
            detail = cv2.dct(grey)[:KEPT, :KEPT] * _WEIGHTS
            # Rounding alone gives a flat image a little detail, which must not count.
            signature["detail"] = detail / max(float(np.linalg.norm(detail)), 1)
            signature["colours"] = cv2.resize(small, (GRID, GRID), interpolation=cv2.INTER_AREA)
    return signatures


def _pairs(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    distinct = np.flatnonzero(~contents.repeats(references["content"]))
    found = [np.empty(0, PAIR)]
    for rows, others in _cells(queries["detail"], references["detail"], distinct):
        for start, similarity in _similarities(
            queries["detail"][rows], references["detail"][others]
        ):
            hits = np.flatnonzero(similarity.max(1) >= ALIKE)
            most = min(NEIGHBOURS, len(others))
            closest = np.argpartition(similarity[hits], -most, axis=1)[:, -most:]
            pairs = np.zeros(closest.shape, PAIR)
            pairs["row"], pairs["other"] = rows[start + hits, None], others[closest]
            pairs["similarity"] = similarity[hits[:, None], closest]
            pairs = pairs[pairs["similarity"] >= ALIKE]
            found.append(_judged(pairs, queries[pairs["row"]], references[pairs["other"]]))
    return np.concatenate(found)


def _judged(pairs: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The pairs of different files, with whether each is a copy."""
    for turn, detail in zip(_TURNS, _turned(ours["detail"]), strict=True):
        swap, down, across = turn
        colours = ours["colours"].swapaxes(1, 2) if swap else ours["colours"]
        colours = colours[:, :: -1 if down else 1, :: -1 if across else 1].astype(np.int16)
        is_copy = abs(colours - theirs["colours"]).max((1, 2, 3)) <= COLOUR_TOLERANCE
        is_copy &= (detail * theirs["detail"].reshape(detail.shape)).sum(1) >= SAME
        pairs["turned" if any(turn) else "upright"] |= is_copy
    return pairs[(ours["content"] != theirs["content"]) & (ours["content"] != UNKNOWN)]


def _turned(details: np.ndarray) -> Iterator[np.ndarray]:
    """A flip changes the sign of odd frequencies, and a quarter turn also transposes them."""
    for swap, down, across in _TURNS:
        signs = np.outer(_SIGNS**down, _SIGNS**across)
        yield ((details.swapaxes(1, 2) if swap else details) * signs).reshape(-1, KEPT * KEPT)


def _similarities(these: np.ndarray, those: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks of rows of the matrix of the best correlation under any turn, each with its start."""
    flat = those.reshape(len(those), -1).astype(np.float32).T
    step = max(1, _BLOCK // len(those))
    for start in range(0, len(these), step):
        first, *others = _turned(these[start : start + step])
        best = first @ flat
        for turned in others:
            np.maximum(best, turned @ flat, out=best)
        yield start, best


def _cells(
    queries: np.ndarray, references: np.ndarray, usable: Rows
) -> Iterator[tuple[Rows, Rows]]:
    """The rows of each that are to be compared with each other."""
    if len(usable) <= COMPARED_ALL:
        yield np.arange(len(queries)), usable
        return
    pivots = references[np.random.default_rng(0).choice(usable, 4 * int(len(usable) ** 0.5))]
    ours, theirs = _members(queries, pivots), _members(references[usable], pivots)
    for rows, others in zip(ours, theirs, strict=True):
        if len(others):  # A cell of images that all look alike needs no more than a sample.
            yield rows, usable[others[:COMPARED_ALL]]


def _members(details: np.ndarray, pivots: np.ndarray) -> list[Rows]:
    """For each pivot, the rows that have it among their closest."""
    blocks = (block for _, block in _similarities(details, pivots))
    closest = [np.argpartition(block, -PIVOTS_EACH)[:, -PIVOTS_EACH:].copy() for block in blocks]
    cells = np.concatenate(closest).ravel()
    ends = np.bincount(cells, minlength=len(pivots)).cumsum()
    return np.split(np.argsort(cells, kind="stable") // PIVOTS_EACH, ends[:-1])
