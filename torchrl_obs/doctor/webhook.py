"""Post text to a webhook that takes Slack's JSON. Its URL is a secret, and is in no message."""

import html
import json
import re
import threading
import time
import urllib.request
from concurrent.futures import Future
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlsplit

from torchrl_obs import __version__
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.text import printable, shorten

TIMEOUT_S = 10.0
RETRY_DELAYS_S = (1.0, 2.0, 4.0)
# Slack takes a message a second, and may drop those of a burst.
SPACING_S = 1.0
# After a message was given up, the next waits this long. No single wait blocks for longer.
PAUSE_S = 60.0
MAX_CHARACTERS = 3000

# Chat servers find mentions, URLs, bare domains and Markdown links in plain text too.
_LINK_OR_MENTION = re.compile(r"[@#](?=\w)|:(?=//)|(?<=\w)\.(?=[^\W\d])|\](?=\()")
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_ZERO_WIDTH_SPACE = "\u200b"
# Cloudflare, which is in front of Discord and others, refuses urllib's own User-Agent.
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"torchrl_obs/{__version__}"}
# Slack's whole answer is a code such as channel_is_archived. Other answers may quote the URL.
_ERROR_CODE = re.compile(rb"[a-z]+(_[a-z]+)+")
_ANSWER_BYTES = 64


class DeliveryError(Exception):
    """A message has not arrived."""


class _Answer(NamedTuple):
    status: int
    retry_after_s: float = 0.0
    body: bytes = b""


class Webhook:
    """Sends messages, and keeps to the pace that the server asks for.

    Raises:
        RecordingError: ``url`` is no http or https URL.
    """

    def __init__(self, url: str) -> None:
        self._url = _checked(url.strip())
        self._opener = urllib.request.build_opener(_NoRedirects)
        self._paused_until = self._next_message_at = 0.0

    @property
    def is_paused(self) -> bool:
        """Whether the last message failed so recently that the next should wait."""
        return time.monotonic() < self._paused_until

    def send(self, text: str) -> None:
        """Returns once the server has accepted ``text``, and raises ``DeliveryError`` otherwise."""
        payload = {"text": inert(text), "mrkdwn": False, "unfurl_links": False}
        request = urllib.request.Request(self._url, json.dumps(payload).encode(), _HEADERS)
        if (early := self._next_message_at - time.monotonic()) > 0:
            time.sleep(early)
        for delay in (*RETRY_DELAYS_S, None):
            asked, may_pass = 0.0, True
            try:
                answer = self._post(request)
            except (OSError, HTTPException, ValueError) as error:
                cause = _without_the_url(error)
            else:
                if answer.status < HTTPStatus.MULTIPLE_CHOICES:
                    self._next_message_at = time.monotonic() + SPACING_S
                    return
                cause, asked = self._describe(answer), answer.retry_after_s
                may_pass = answer.status >= 500 or answer.status in _PASSING
            if delay is None or not may_pass or asked > PAUSE_S:
                break
            time.sleep(max(delay, asked))
        self._paused_until = time.monotonic() + max(PAUSE_S, asked)
        raise DeliveryError(cause)

    def _describe(self, answer: _Answer) -> str:
        is_code = _ERROR_CODE.fullmatch(answer.body) and answer.body.decode() not in self._url
        code = f" ({answer.body.decode()})" if is_code else ""
        return f"The server answered with status {answer.status}{code}."

    def _post(self, request: urllib.request.Request) -> _Answer:
        """A socket's timeout covers neither the name lookup nor an answer that trickles in."""
        outcome: Future[_Answer] = Future()

        def post() -> None:
            try:
                outcome.set_result(self._exchange(request))
            except Exception as error:  # noqa: BLE001  It is raised in the caller's thread.
                outcome.set_exception(error)

        threading.Thread(target=post, daemon=True).start()
        return outcome.result(TIMEOUT_S)

    def _exchange(self, request: urllib.request.Request) -> _Answer:
        try:
            with self._opener.open(request, timeout=TIMEOUT_S) as response:
                return _Answer(response.status)
        except HTTPError as error:
            with error:
                asked = _retry_after(error.headers.get("Retry-After", ""))
                return _Answer(error.code, asked, error.read(_ANSWER_BYTES).strip())


def inert(text: str) -> str:
    r"""Text that reads the same, but pings nobody and links nowhere.

    >>> inert("<!here> @all see x.com, at 0.5")
    '&lt;!here&gt; @\u200ball see x.\u200bcom, at 0.5'
    """
    text = shorten(printable(text), MAX_CHARACTERS)
    return html.escape(_LINK_OR_MENTION.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text), quote=False)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST loses its body, and would then pass for delivered."""

    def redirect_request(self, *arguments: Any, **keywords: Any) -> None:
        return None


def _checked(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_http and parts.username is None and re.fullmatch("[!-~]+", url):
            return url
    raise RecordingError(
        "The webhook must be an http or https URL in ASCII, with no spaces and no user name."
    )


def _retry_after(header: str) -> float:
    """The header holds seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0.0


def _without_the_url(error: Exception) -> str:
    """An exception's own text may quote the host or the path."""
    reason = getattr(error, "reason", None)
    cause = reason if isinstance(reason, Exception) else error
    if isinstance(cause, TimeoutError):
        return f"The server did not answer within {TIMEOUT_S:g} s."
    return f"The connection failed ({type(cause).__name__})."
