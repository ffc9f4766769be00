"""How figures are written, in the terminal and on the page alike."""

from typing import Any

from .figures import AMOUNTS, TITLES

MODELS = {
    "student": "student",
    "teacher": "teacher",
    "trees": "boosted trees",
    "trees_with_context": "boosted trees with context",
    "mlp": "plain MLP",
    "without_neighbors": "student given no neighbours",
}
FEEDS = {"live": "fed live", "nightly": "fed nightly", "never": "never fed"}
RESULTS = {"better": "better", "worse": "worse", "cannot tell": "too close to tell"}
_WHOLE_FROM = 100


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def amount(value: float) -> str:
    """A number that is no share: money, a count, or in the label's units."""
    return f"{value:,.0f}" if abs(value) >= _WHOLE_FROM else f"{value:.3g}"


def _decimals(measure: str) -> int:
    return 2 if measure == "false_positive_rate" else 1


def figure(value: float, measure: str) -> str:
    return amount(value) if measure in AMOUNTS else f"{value:.{_decimals(measure)}%}"


def span(scores: dict[str, Any], measure: str) -> str:
    low, high = scores["intervals"][measure]
    return f"{figure(low, measure).removesuffix('%')} to {figure(high, measure)}"


def with_interval(scores: dict[str, Any], measure: str) -> str:
    """Such as `81.2% (79.0 to 83.3%)`."""
    return f"{figure(scores[measure], measure)} ({span(scores, measure)})"


def titled(scores: dict[str, Any], *measures: str) -> str:
    return ", ".join(f"{TITLES[name]} {with_interval(scores, name)}" for name in measures)


def signed(value: float, measure: str) -> str:
    """A difference, in points or in the label's units."""
    return "+" * (value >= 0) + (
        amount(value) if measure in AMOUNTS else f"{100 * value:.{_decimals(measure)}f}"
    )


def difference(compared: dict[str, Any], measure: str) -> str:
    """Such as `+1.2 points (-0.3 to +2.7)`."""
    value, low, high = (signed(v, measure) for v in (compared["difference"], *compared["interval"]))
    return f"{value}{'' if measure in AMOUNTS else ' points'} ({low} to {high})"


def feeding(replay: dict[str, Any], name: str) -> str:
    """One of `FEEDS`. A table that is short or has no dates has no nights."""
    every = replay["night"]["text"]
    return f"fed every {every}" if name == "nightly" and every != "1 day" else FEEDS[name]


def listing(names: list[Any], most: int = 3) -> str:
    """Users' names, quoted so that no character of theirs acts on a terminal."""
    shown = ", ".join(repr(str(name)) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def group_name(value: str | None) -> str:
    return "all other values" if value is None else listing([value]) if value else "no value"


def group_measures(scores: dict[str, Any], deciding: str) -> list[str]:
    """The few of a model's `scores` that are shown for each group."""
    usual = "roc_auc", "precision", "recall", "false_positive_rate", "flagged", "saved", "mae"
    return [deciding, *(name for name in (*usual, "bias") if name in scores and name != deciding)]


def telltale(found: dict[str, Any]) -> str:
    """Such as `in 'refund', being filled means 'fraud' 99% of the time, and marks 60% of them`."""
    return (
        f"in {listing([found['column']])}, {found['values']} means {listing([found['class']])} "
        f"{found['purity']:.0%} of the time, and marks {found['covers']:.0%} of them"
    )
