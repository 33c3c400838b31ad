"""The secrets of one running server, and what is derived from them."""

import hmac
import secrets
import time

import msgspec

TOKEN_VARIABLE = "TORCHRL_OBS_TOKEN"
CHALLENGE_HEADER, PROOF_HEADER = "x-dashboard-challenge", "x-dashboard-proof"
TICKET_LASTS_S = 60


def _random() -> str:
    return secrets.token_hex(24)


class Keys(msgspec.Struct, frozen=True):
    """The ``token`` may outlive the server. The ``secret`` does not, and is never sent."""

    token: str = msgspec.field(default_factory=_random)
    secret: str = msgspec.field(default_factory=_random)

    def cookie(self) -> str:
        """A tab goes on sending it to whatever has the port next, so it ends with the server."""
        return self._sign("cookie")

    def proof(self, challenge: str) -> str:
        """Shows ``open`` that what listens on the port is still this server."""
        return self._sign(f"proof {challenge}")

    def ticket(self) -> str:
        """Stands for the token in a browser's command line, which other users can see."""
        return self._ticket(str(time.time_ns()))

    def is_ticket(self, text: str) -> bool:
        made = text.partition(".")[0]
        return same(text, self._ticket(made)) and time.time() - int(made) / 1e9 < TICKET_LASTS_S

    def _ticket(self, made: str) -> str:
        return f"{made}.{self._sign(f'ticket {made}')}"

    def _sign(self, message: str) -> str:
        return hmac.digest(self.secret.encode(), _as_bytes(message), "sha256").hex()


def same(offered: str, expected: str) -> bool:
    """In a time that does not tell how much of a guess was right."""
    return hmac.compare_digest(_as_bytes(offered), _as_bytes(expected))


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
