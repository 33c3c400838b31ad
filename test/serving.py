"""The real dashboard server, in a thread, on a free loopback port."""

import http.client
import json
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn

from torchrl_obs.web.catalog import Catalog
from torchrl_obs.web.server.app import create_app


class Answer(NamedTuple):
    status_code: int
    headers: http.client.HTTPMessage
    content: bytes

    @property
    def text(self):
        return self.content.decode()

    def json(self):
        return json.loads(self.content)


class Served(NamedTuple):
    catalog: Catalog
    port: int
    token: str

    def url(self, address=""):
        """For a browser: a relative address, with the token."""
        address, mark, fragment = address.removeprefix("./").partition("#")
        joint = "&" if "?" in address else "?"
        return f"http://127.0.0.1:{self.port}/{address}{joint}token={self.token}{mark}{fragment}"

    def get(self, address="", headers=None):
        """The answer to an authorised request."""
        return self.request(address, {"Authorization": f"Bearer {self.token}", **(headers or {})})

    def request(self, address="", headers=None, method="GET", body=None):
        """The answer to just this request. A redirect is not followed."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, f"/{address.removeprefix('./')}", body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()


@contextmanager
def serving(folder):
    catalog = Catalog(Path(folder))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(
            uvicorn.Config(create_app(catalog), log_level="warning", lifespan="off")
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Served(catalog, listener.getsockname()[1], "token")
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
            catalog.close()
