"""The password of the user's dashboards, kept as a salted hash."""

import os
from pathlib import Path

import platformdirs
from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError, VerifyMismatchError

from torchrl_obs.web.errors import PageError
from torchrl_obs.web.server.private import write_private

MAX_PASSWORD_BYTES = 1024


def password_file() -> Path:
    return platformdirs.user_config_path("torchrl_obs") / "password"


def has_password() -> bool:
    return os.path.exists(password_file())


def save_password(path: Path, password: bytes) -> None:
    write_private(path, f"{PasswordHasher().hash(password)}\n".encode())


def load_hash(path: Path) -> bytes | None:
    """``None`` if no password is set, as in a container whose home folder is another user's."""
    try:
        return path.read_bytes().strip()
    except OSError as error:
        if isinstance(error, FileNotFoundError) or not os.path.exists(path):
            return None
        raise _unusable(f"cannot be read: {error.strerror}") from None


def is_password(stored: bytes, password: bytes) -> bool:
    """Slow by design, and takes 64 MiB."""
    try:
        return PasswordHasher().verify(stored, password)
    except VerifyMismatchError:
        return False
    except (InvalidHashError, VerificationError):
        raise _unusable("is damaged") from None


def _unusable(cause: str) -> PageError:
    return PageError(f"The password's file {cause}. Run torchrl-obs set-password again.", 503)
