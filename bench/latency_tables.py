"""What `rkd bench RUN` prints."""

from typing import Any

from .tables import format_table

_TABLES = {
    "user": ("The call that users make: {call}.", "rkd-user"),
    "ready-made": ("The boosted trees alone, handed their features ready-made.", "rkd-user"),
    "dense": ("Dense features to logits.", "rkd"),
    "sparse": ("Sparse features to logits.", "rkd-sparse"),
    "graph": ("The teacher, fetching each node's neighbourhood.", "rkd"),
}
"""For each kind of input, a title and the runtime that the others are compared with."""


def format_latency(report: dict[str, Any]) -> str:
    results, lines = report["results"], []
    for inputs, (title, own) in _TABLES.items():
        if rows := [row for row in results if row["inputs"] == inputs]:
            table = _table(rows, [row for row in results if row["runtime"] == own])
            lines += [title.format(call=_user_call(report["user_call"])), "", table, ""]
    for name in dict.fromkeys(row["runtime"] for row in report["speedups"]):
        ratios = (
            f"{_ratio(row['speedup'])} {row['peer']} at batch {row['batch']}"
            for row in report["speedups"]
            if row["runtime"] == name
        )
        lines.append(f"{name} over the fastest peer in its table: {', '.join(ratios)}.")
    lines += [f"Left out, {name}: {reason}." for name, reason in report["left_out"].items()]
    shape, hardware = "-".join(map(str, report["student"])), report["hardware"]
    lines.append(
        f"Student {shape}, {report['rows']} rows, closed loop, fp32, "
        f"{report['threads']} thread(s), {hardware['cpu']}."
    )
    return "\n".join(lines)


def _ratio(ratio: float) -> str:
    return f"{ratio:,.1f}x" if ratio >= 1 else f"{ratio:.2f}x"


def _user_call(call: dict[str, Any]) -> str:
    text = f"{call['method']} on {'dicts of raw cells' if call['row'] == 'columns' else 'an array'}"
    if call["neighbors"] is None:
        return text
    return f"{text}, with {call['neighbors']:,.1f} neighbours' ids a row"


def _table(rows: list[dict[str, Any]], own: list[dict[str, Any]]) -> str:
    p50s = {row["batch"]: row["p50_us"] for row in own}
    header = ["runtime", "batch", "p50 us", "p90 us", "p99 us", "rows/s"]
    cells = [
        [
            row["runtime"],
            row["batch"],
            *(f"{row[f'p{rank}_us']:,.1f}" for rank in (50, 90, 99)),
            f"{row['rows_per_second']:,.0f}",
            _ratio(row["p50_us"] / p50s[row["batch"]]),
            f"{row['samples']:,}",
        ]
        for row in rows
    ]
    return format_table([*header, f"p50 over {own[0]['runtime']}", "samples"], cells)
