"""Heads: all that depends on the kind of target. Other code asks a head, and never its kind."""

from .base import Head, Named, Names
from .classes import COMMA_ZERO, Classes
from .labels import JOINER, Labels
from .regression import Regression

__all__ = [
    "COMMA_ZERO",
    "HEADS",
    "JOINER",
    "Classes",
    "Head",
    "Labels",
    "Named",
    "Names",
    "Regression",
]


HEADS = {head.task: head for head in (Classes, Labels, Regression)}
