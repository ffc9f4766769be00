"""The largest inputs that rkd accepts, checked before anything of that size is allocated."""

from .errors import RkdError

LIMITS = {
    "features": 1_000_000,
    "classes": 1_000,
    "categories": 10_000,
    "nodes": 2**31 - 1,
    "tables of events": 15,
}


def check_limit(what: str, count: int, where: str) -> None:
    if count > LIMITS[what]:
        raise RkdError(f"{where} has {count:,} {what}; the limit is {LIMITS[what]:,}.")
