"""Who may come in. It stands before all routes, so a new one is guarded too."""

import re
from collections.abc import Collection
from pathlib import Path

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from torchrl_obs.web.errors import PageError
from torchrl_obs.web.server.basic_auth import BasicAuth
from torchrl_obs.web.server.keys import CHALLENGE_HEADER, PROOF_HEADER, Keys, same
from torchrl_obs.web.server.messages import error_page, html, parse_query, with_headers
from torchrl_obs.web.server.password import load_hash
from torchrl_obs.web.visit import url

_MAX_FORM_BYTES = 8192


class Gate:
    """Asks for the password while ``password_file`` exists, and otherwise for the token.

    Args:
        public: The paths that hold no data.
    """

    def __init__(
        self, app: ASGIApp, keys: Keys, password_file: Path, public: Collection[str]
    ) -> None:
        self._app, self._keys, self._password_file, self._public = app, keys, password_file, public
        self._basic = BasicAuth()
        self._used_tickets: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if challenge := request.headers.get(CHALLENGE_HEADER):
            send = with_headers(send, {PROOF_HEADER: self._keys.proof(challenge)})
        try:
            answer = self._app if scope["path"] in self._public else await self._decide(request)
        except PageError as error:
            answer = error_page(request, error)
        except ClientDisconnect:
            return
        await answer(scope, receive, send)

    async def _decide(self, request: Request) -> ASGIApp:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        scheme, credentials = scheme.lower(), credentials.strip()
        if (stored := load_hash(self._password_file)) is not None:
            if scheme != "basic" or not await self._basic.accepts(stored, credentials):
                return _ask(request, "password", 'Basic realm="torchrl_obs", charset="UTF-8"')
            return self._app
        if scheme == "bearer" and same(credentials, self._keys.token):
            return self._app
        return await self._decide_by_token(request)

    async def _decide_by_token(self, request: Request) -> ASGIApp:
        query = parse_query(request.scope["query_string"])
        offered = query.pop("token", [""])[-1]
        is_form = request.method == "POST"
        if is_form:
            offered = await _typed_token(request)
        if not (self._is_token(offered) or self._has_cookie(request)):
            return _ask(request, "token", 'Bearer realm="torchrl_obs"', refused=bool(offered))
        if not (is_form or offered):
            return self._app
        # With no Path, a browser keeps the cookie for the prefix that it sees.
        cookie = f"{self._cookie(request)}; HttpOnly; SameSite=Lax"
        cookie += "; Secure" if request.scope["scheme"] == "https" else ""
        headers = {"set-cookie": cookie}
        if is_form or "text/html" in request.headers.get("accept", ""):
            without_token = url(request.scope["path"], **query).removesuffix("?")
            return RedirectResponse(f".{without_token}", 303, headers)
        # A script is answered at once, since it may keep no cookies.
        return lambda scope, receive, send: self._app(scope, receive, with_headers(send, headers))

    def _is_token(self, offered: str) -> bool:
        if self._keys.is_ticket(offered) and offered not in self._used_tickets:
            self._used_tickets.add(offered)
            return True
        return same(offered, self._keys.token)

    def _cookie(self, request: Request) -> str:
        """All ports of a host share their cookies, so it is named after the browser's port."""
        port = re.search(r":([0-9]+)$", request.headers.get("host", ""))
        return f"torchrl-obs-{port[1] if port else 'default'}={self._keys.cookie()}"

    def _has_cookie(self, request: Request) -> bool:
        # Not request.cookies: dashboards behind different prefixes have cookies of one name.
        sent = ";".join(request.headers.getlist("cookie")).split(";")
        expected = self._cookie(request)
        return any(same(cookie.strip(), expected) for cookie in sent)


async def _typed_token(request: Request) -> str:
    """From the form of ``login.html``, into which the whole address may have been pasted."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_FORM_BYTES:
            raise PageError("That is too long to be a token.", 413)
    return parse_query(body).get("token", [""])[-1].rpartition("token=")[2].strip()


def _ask(request: Request, wanted: str, challenge: str, refused: bool = False) -> Response:
    response = html(request, "login.html", {"wanted": wanted, "refused": refused}, status=401)
    response.headers["www-authenticate"] = challenge
    return response
