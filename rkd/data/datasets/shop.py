"""A synthetic shop: its orders, products and customers.

Customers order at their own rates, slow down, and leave. Those on the basic plan leave sooner, and
so do those who mostly buy toys.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa

from rkd.base.files import atomic_file
from rkd.data.tables.write import csv_bytes
from rkd.student.encoding import DAY

_START = np.datetime64("2024-01-01T00:00:00")
_DEPARTMENTS = np.array(["food", "home", "garden", "toys"])
_PRODUCTS_A_DEPARTMENT, _YEAR = 50, 366
_USUAL_STAY, _SLOWING_DAYS = 500, 45


def shop(customers: int = 1000, first_day: int = 0, days: int = 365) -> dict[str, pa.Table]:
    """By name. Any run of days is a part of one history, which lasts two years."""
    rng, count = np.random.default_rng(0), len(_DEPARTMENTS) * _PRODUCTS_A_DEPARTMENT
    prices = rng.lognormal(2.5, 0.8, count).round(2)
    department = np.arange(count) // _PRODUCTS_A_DEPARTMENT
    plus, liked = rng.random(customers) < 0.3, rng.integers(len(_DEPARTMENTS), size=customers)
    joined = rng.uniform(-_YEAR, 2 * _YEAR, customers).clip(0)
    stay = _USUAL_STAY * np.where(plus, 2, 1) / np.where(_DEPARTMENTS[liked] == "toys", 4, 1)
    left = joined + rng.exponential(stay)
    who = np.repeat(np.arange(customers), rng.poisson(2 * _YEAR * rng.gamma(4, 0.05, customers)))
    day = rng.uniform(0, 2 * _YEAR, len(who))
    own = np.where(rng.random(len(who)) < 0.7, liked[who], rng.permutation(liked[who]))
    product = own * _PRODUCTS_A_DEPARTMENT + rng.integers(_PRODUCTS_A_DEPARTMENT, size=len(who))
    kept = (day >= joined[who]) & (rng.random(len(who)) < (left[who] - day) / _SLOWING_DAYS)
    kept = np.flatnonzero(kept & (first_day <= day) & (day < first_day + days))
    kept, names = kept[np.argsort(day[kept])], np.array([f"c-{n:05}" for n in range(customers)])
    orders = {
        "id": kept,
        "time": _START + (DAY * day[kept]).astype("timedelta64[s]"),
        "customer": names[who[kept]],
        "product": 1000 + product[kept],
        "amount": prices[product[kept]],
    }
    people = {
        "customer": names,
        "plan": np.where(plus, "plus", "basic"),
        "age": rng.integers(18, 80, customers),
    }
    return {
        "orders": pa.table(orders),
        "products": pa.table(
            {"product": 1000 + np.arange(count), "department": _DEPARTMENTS[department]}
        ),
        "customers": pa.table(people).filter(joined < first_day + days),
    }


def _main() -> None:
    parser = argparse.ArgumentParser(description="Write a synthetic shop's three tables as CSV.")
    parser.add_argument("folder", type=Path)
    for option in ("--customers", "--first-day", "--days"):
        parser.add_argument(option, type=int, default=argparse.SUPPRESS)
    options = vars(parser.parse_args())
    (folder := options.pop("folder")).mkdir(parents=True, exist_ok=True)
    for name, table in shop(**options).items():
        with atomic_file(folder / f"{name}.csv") as partial:
            partial.write_bytes(csv_bytes(table, header=True))


if __name__ == "__main__":
    _main()
