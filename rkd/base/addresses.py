"""Addresses such as `s3://KEY:SECRET@bucket/rows.csv?region=eu-north-1`, as text."""

import re
from pathlib import Path

from .errors import RkdError

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{1,20}:"
_CREDENTIALS = r"[^/:@?]*:.*?(?=@[^/@]*(?:[/?]|$))"
"""A secret may hold a slash or an @, which is more than `urllib` allows."""
_OPTIONS = r"\?\w+="
ADDRESS = re.compile(
    rf"(?P<scheme>{_SCHEME}//)(?:(?P<credentials>{_CREDENTIALS})@)?"
    rf"(?P<host>[^/?]*)(?P<path>.*?)(?P<options>{_OPTIONS}.*)?",
    re.DOTALL,
)
MANGLED = re.compile(f"{_SCHEME}/")
"""An address that has been through `Path`, which makes one slash of the two."""


def without_secrets(text: str) -> str:
    """Each address in it loses its credentials, and its options, which may hold a token."""
    text = re.sub(rf"({_SCHEME}//?){_CREDENTIALS}@", r"\1", text)
    return re.sub(rf"({_SCHEME}/.*?){_OPTIONS}\S*", r"\1", text)


def check_local(path: Path, doing: str = "write to") -> None:
    """Writing to an address would make a local folder named `s3:`. The error shows no secret."""
    if MANGLED.match(path.as_posix()):
        raise RkdError(f"rkd cannot {doing} {path.parts[0]}// addresses. Name a local path.")
