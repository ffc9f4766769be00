"""What a run prints when it ends."""

from typing import Any


def run_lines(report: dict[str, Any]) -> list[str]:
    """The headline comes last, where the eye lands."""
    verdict = report["verdict"]
    return [
        f"Distilled a student for {report['data']['name']} in {report['seconds']:.0f} s.",
        *verdict["reasons"],
        *verdict["concerns"],
        verdict["headline"],
    ]
