"""`--config`: settings from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any, get_args, get_origin

from cyclopts import App
from cyclopts.config import Dict

from rkd.base.errors import RkdError
from rkd.training.settings import check_choice

SECTIONS = ("distill", "pretrain", "evaluate")
"""The commands that take `--config`."""


def read_config(path: Path, command: str) -> dict[str, Any]:
    """The file's top-level settings, then those under `[command]`, named as flags are."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise RkdError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise RkdError(f"{path} is not valid TOML: {error}") from None
    shared = {name: value for name, value in document.items() if not isinstance(value, dict)}
    sections = {name: value for name, value in document.items() if name not in shared}
    for name in sections:
        check_choice(f"section in {path} named", name, SECTIONS)
    if sections and not shared and command not in sections:
        raise RkdError(f"{path} has no settings for {command}: it lacks a [{command}] section.")
    return _named_as_flags(shared, path) | _named_as_flags(sections.get(command, {}), path)


def _named_as_flags(table: dict[str, Any], path: Path) -> dict[str, Any]:
    named = {}
    for name, value in table.items():
        if (flag := name.replace("_", "-")) in named:
            raise RkdError(f"{path} sets {flag} twice.")
        named[flag] = value
    return named


def _fits(value: Any, hint: Any) -> bool:
    """cyclopts would round 2.5 to an integer, and take true for the text "True"."""
    if isinstance(value, list):
        return get_origin(hint) is tuple and all(isinstance(item, str) for item in value)
    kinds = {hint, *get_args(hint)}
    if type(value) is int:  # which may also name a class or a column
        return bool(kinds & {int, float, str})
    return isinstance(value, str) or type(value) in kinds


def apply_config_file(app: App, commands: tuple[str, ...], arguments: Any) -> None:
    """Fill in from `--config` whatever the flags left unsaid."""
    hints = {
        name.removeprefix("--"): argument.hint
        for argument in arguments
        for name in argument.parameter.name
        if name.startswith("--") and name != "--config"
    }
    for token in arguments["--config"].tokens:
        path = Path(token.value)
        values = read_config(path, commands[-1])
        for name, value in values.items():
            check_choice(f"setting of {commands[-1]} in {path} named", name, hints)
            if not _fits(value, hints[name]):
                raise RkdError(f"In {path}, {name} cannot be {value!r}.")
        values = {name: value for name, value in values.items() if value != []}
        Dict(values, use_commands_as_keys=False, source=token.value)(app, (), arguments)
