"""Paths as C strings, in buffers of `PATH_WORDS` words."""

from rkd.base.jit import helper

from . import c_api as c
from .c_api import c_string
from .constants import LONGEST_PATH


@helper
def joined(buffer: int, folder: int, name: int) -> int:
    """FOLDER/NAME; or if that is too long for Linux, an empty path, which nothing opens."""
    c.put(buffer, c_string(""))
    if 0 < c.strlen(folder) < LONGEST_PATH - c.strlen(name):
        c.put(c.put(c.put(buffer, folder), c_string("/")), name)
    return buffer


@helper
def numbered(buffer: int, folder: int, prefix: int, number: int) -> int:
    length = c.strlen(joined(buffer, folder, prefix))
    if length:
        c.put_number(buffer + length, number)
    return buffer
