"""`--config`: settings from a TOML file."""

from pathlib import Path
from typing import Any

from cyclopts import App
from cyclopts.config import Dict

from rkd.training.settings import read_config


def apply_config_file(app: App, commands: tuple[str, ...], arguments: Any) -> None:
    """Fill in from `--config` whatever the flags left unsaid."""
    for token in arguments["--config"].tokens:
        values = read_config(Path(token.value))
        Dict(values, use_commands_as_keys=False, source=token.value)(app, (), arguments)
