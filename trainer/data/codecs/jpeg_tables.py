"""The Huffman and quantisation tables that all tiled records of one quality share."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.data.codecs.jpeg import TiledPhoto, encode_tiled

# What comes before a tiled record's tile lengths, or a raw record's pixels.
PREFIX_BYTES = 12
_QUANTISATION = 0xDB
_HUFFMAN = 0xC4


class SharedHeader(NamedTuple):
    data: bytes
    size_at: int  # the four bytes here are the only ones that differ between records


@cache
def shared_header(quality: int) -> SharedHeader:
    """From our own encoder, so that no table is ever taken from a record."""
    record = encode_tiled(np.zeros((1, 1, 3), np.uint8), quality)
    photo = TiledPhoto(record)
    start = PREFIX_BYTES + 2  # past the length of its one tile
    return SharedHeader(record[start : start + photo.header_length], photo.size_at)


def huffman_lookup(quality: int) -> NDArray[np.int16]:
    """`[table, next 16 bits]` is length << 8 | symbol. The tables: luma DC, AC; chroma DC, AC."""
    lookup = np.zeros((4, 1 << 16), np.int16)
    for body in _segments(quality, _HUFFMAN):
        is_ac, is_chroma = divmod(body[0], 16)
        lengths = np.repeat(np.arange(1, 17), list(body[1:17]))
        symbols = np.array(list(body[17:]))
        entries = np.repeat((lengths << 8) | symbols, 1 << (16 - lengths))
        lookup[2 * is_chroma + is_ac, : len(entries)] = entries
    return lookup


def inverse_dct_matrices(quality: int) -> NDArray[np.float16]:
    """[2, 64, 64], for luma and chroma: the zigzag, the quantiser and the 2-D transform in one."""
    quantisers = np.zeros((2, 64))
    for body in _segments(quality, _QUANTISATION):
        quantisers[body[0]] = list(body[1:65])
    basis = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
    basis[0] /= np.sqrt(2)
    zigzag = sorted(range(64), key=_zigzag_place)
    return (quantisers[:, :, None] * np.kron(basis, basis)[zigzag]).astype(np.float16)


def _zigzag_place(coefficient: int) -> tuple[int, int]:
    row, column = divmod(coefficient, 8)
    diagonal = row + column
    return diagonal, row if diagonal % 2 else column


def _segments(quality: int, marker: int) -> Iterator[bytes]:
    header = shared_header(quality).data
    at = 2
    while at < len(header):
        end = at + 2 + int.from_bytes(header[at + 2 : at + 4])
        if header[at + 1] == marker:
            yield header[at + 4 : end]
        at = end
