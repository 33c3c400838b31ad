"""The real dashboard server, in a thread, on a free loopback port."""

import http.client
import json
import os
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from starlette.applications import Starlette

from torchrl_obs.web.catalog import Catalog
from torchrl_obs.web.server.app import create_app
from torchrl_obs.web.server.keys import Keys
from torchrl_obs.web.server.listening import LOOPBACK, listen
from torchrl_obs.web.server.runner import create_server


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
    keys: Keys
    app: Starlette

    @property
    def token(self):
        return self.keys.token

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
def serving(folder, password_file=Path(os.devnull, "password")):
    """By default no password is set, whatever the user who runs the tests has."""
    keys = Keys()
    with closing(Catalog(Path(folder))) as catalog, listen(LOOPBACK, 0) as listener:
        app = create_app(catalog, keys, password_file)
        server = create_server(app)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        served = Served(catalog, listener.getsockname()[1], keys, app)
        thread.start()
        try:
            yield served
        finally:
            server.should_exit = True
            thread.join()
