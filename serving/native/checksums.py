"""What tells a whole file from a damaged one."""

import zlib

import numpy as np

from rkd.base.jit import helper
from rkd.runtime.kernels.addresses import bytes_at, longs_at
from rkd.runtime.kernels.build import separate

from .records import CHECKSUM_FACTOR

_ONES = 0xFFFFFFFF
_CRC_TABLE = np.array([zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)], np.int64)


@separate
def crc32(before: int, data: int, size: int) -> int:
    """As `zlib.crc32`, going on from the checksum of what came `before`."""
    crc = before ^ _ONES
    for place in range(size):
        crc = _CRC_TABLE[(crc ^ bytes_at(data)[place]) & 255] ^ crc >> 8
    return int(crc ^ _ONES)


@helper
def word_sum(data: int, size: int, first: int) -> int:
    """`memory_file.word_sum`, which is several times as quick as a CRC on gigabytes."""
    total, factor = 0, (2 * first + 1) * CHECKSUM_FACTOR
    for place in range(size // 8):
        word = longs_at(data)[place]
        total += (word ^ (word >> 32 & _ONES)) * factor
        factor += 2 * CHECKSUM_FACTOR
    return total
