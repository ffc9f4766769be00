"""The secret with which memories hash linked values, so that nobody can guess them from files."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from rkd.base.errors import RkdError

VARIABLE, DIGITS = "RKD_KEY", 32


def key_file() -> Path:
    """Loading a student needs no library beyond NumPy and Numba, so this uses none."""
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "rkd", "key")


def _existing() -> str | None:
    """As hexadecimal digits, from the environment or else from the user's key file."""
    source, text = VARIABLE, os.environ.get(VARIABLE)
    if not text:
        if not (file := key_file()).exists():
            return None
        source, text = str(file), file.read_text("ascii", errors="replace")
    if not re.fullmatch(f"[0-9a-fA-F]{{{DIGITS}}}", text.strip()):
        raise RkdError(
            f"{source} must hold {DIGITS} hexadecimal digits, as `openssl rand -hex 16` prints."
        )
    return text.strip()


def secret() -> str:
    """The first use makes one, in a file that only its owner can read."""
    if found := _existing():
        return found
    file = key_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as new:
            print(secrets.token_hex(DIGITS // 2), file=new, flush=True)
            os.fsync(new.fileno())
            with suppress(FileExistsError):  # of two processes, the first one's key stands
                os.link(new.name, file)
    except OSError as error:
        raise RkdError(f"A memory needs a secret key: set {VARIABLE}. {error}") from None
    return secret()


def secret_environment() -> dict[str, str]:
    """For a child process that reads only the variable."""
    return {VARIABLE: found} if (found := _existing()) else {}


def other_secret() -> RkdError:
    return RkdError(
        "This student's memory was made with a secret key that is not the one here. Where it was "
        f"made, the key is in {VARIABLE} or in the file rkd/key of the user's configuration. Put "
        f"it in {VARIABLE}, or in {key_file()}."
    )
