"""What a graph has besides its sample, when its tables are too large to hold."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rkd.base.arrays import Array

if TYPE_CHECKING:
    from .graph import Graph
    from .spool import Spool


@dataclass(frozen=True)
class Large:
    """The `spool` has every row of every timed table, of which the latest is dated `end`.

    The graph's nodes are the rows `sampled` of the questions. `thinned` has all the rows of a
    `share` of the linked values, so that each of those has its whole history.
    """

    spool: "Spool"
    end: float
    sampled: Array
    thinned: "Graph"
    share: float
    sha256: str
