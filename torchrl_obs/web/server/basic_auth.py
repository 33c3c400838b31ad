"""Check HTTP Basic credentials without paying for a hash on each request."""

import asyncio
import base64
import hmac
import secrets

from starlette.concurrency import run_in_threadpool

from torchrl_obs.web.errors import PageError
from torchrl_obs.web.server.password import MAX_PASSWORD_BYTES, is_password

MAX_WAITING = 64


class BasicAuth:
    """Remembers the right password by a keyed digest, and hashes one guess at a time."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes()
        self._accepted = b""
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def accepts(self, stored: bytes, credentials: str) -> bool:
        """``credentials`` is what follows ``Basic``. Any user name will do."""
        try:
            password = base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return False
        if not 0 < len(password) <= MAX_PASSWORD_BYTES:
            return False
        digest = hmac.digest(self._key, stored + b"\0" + password, "sha256")
        if self._is_known(digest):
            return True
        if self._waiting >= MAX_WAITING:
            raise PageError("Too many passwords are being tried. Try again in a moment.", 429)
        self._waiting += 1
        try:
            async with self._turn:
                if self._is_known(digest) or await run_in_threadpool(is_password, stored, password):
                    self._accepted = digest
        finally:
            self._waiting -= 1
        return self._is_known(digest)

    def _is_known(self, digest: bytes) -> bool:
        return hmac.compare_digest(digest, self._accepted)
