import base64
import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsing import figure_slot
from serving import serving

from torchrl_obs import Recorder
from torchrl_obs.web.server import basic_auth, keys
from torchrl_obs.web.server.password import save_password

PASSWORD = "grüne: Soße"
BROWSER = {"Accept": "text/html"}


def basic(password):
    return {"Authorization": f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with Recorder(folder / "private-run") as rec:
        for step in range(5):
            rec.log_step(step, reward_mean=step / 5)
    return folder


@pytest.fixture(scope="module")
def server(runs):
    with serving(runs) as served:
        yield served


@pytest.fixture
def password_file(tmp_path):
    save_password(tmp_path / "password", PASSWORD.encode())
    return tmp_path / "password"


@pytest.fixture
def locked(runs, serve, password_file):
    return serve(runs, password_file=password_file)


def test_every_route_but_the_assets_is_guarded(server, locked):
    paths = {route.path[1:] for route in server.app.routes} - {"app.js", "app.css", "bokeh.js"}
    assert paths > {"", "run", "figures", "version", "metrics"}
    for served in (server, locked):
        for path in [*paths, "absent", "app.js/run", "app.js%2Frun"]:
            for method in ["GET", "HEAD", "POST"]:
                answer = served.request(f"{path}?run=private-run", method=method)
                assert answer.status_code == 401, path
                assert "private-run" not in answer.text


def test_only_the_whole_token_will_do(server):
    token = server.token
    for wrong in ["", token[:-1], token + "0", token.upper(), "%C3%A9%FF", server.keys.cookie()]:
        assert server.request(f"version?token={wrong}").status_code == 401
        assert server.request("version", {"Authorization": f"Bearer {wrong}"}).status_code == 401
    assert server.request("version", {"Authorization": "Bearer \xe9"}).status_code == 401
    assert server.request("version", {"Cookie": "\xe9"}).status_code == 401
    assert server.request("version", {"Authorization": f"bearer {token}"}).status_code == 200


def test_a_script_gets_the_page_at_once_and_with_no_token_in_it(server):
    answer = server.request(f"?token={server.token}")
    assert "private-run" in answer.text
    assert server.token not in answer.text + str(answer.headers)
    assert server.request("", {"Cookie": answer.headers["set-cookie"]}).status_code == 200


def test_a_browser_trades_the_token_for_a_cookie(server):
    answer = server.request(f"run?run=a%20%FF&token={server.token}&steps=1~2", BROWSER)
    assert (answer.status_code, answer.headers["location"]) == (303, "./run?run=a%20%FF&steps=1~2")
    cookie, *attributes = answer.headers["set-cookie"].split("; ")
    assert attributes == ["HttpOnly", "SameSite=Lax"]
    name = cookie.partition("=")[0]
    assert server.request("", {"Cookie": f"{cookie}; {name}=anothers"}).status_code == 200
    assert server.request("", {"Cookie": f"{name}={server.token}"}).status_code == 401
    secure = server.request(f"?token={server.token}", {"X-Forwarded-Proto": "https"})
    assert secure.headers["set-cookie"].endswith("; Secure")


def test_a_cookie_ends_with_its_server():
    assert keys.Keys("the same token").cookie() != keys.Keys("the same token").cookie()


def test_a_ticket_works_once_and_not_for_long(server, monkeypatch):
    ticket = server.keys.ticket()
    assert [server.request(f"?token={ticket}", BROWSER).status_code for _ in "12"] == [303, 401]
    assert server.request(f"?token={keys.Keys().ticket()}").status_code == 401
    monkeypatch.setattr(keys, "TICKET_LASTS_S", 0)
    assert server.request(f"?token={server.keys.ticket()}").status_code == 401


def test_a_huge_form_is_refused(server):
    assert server.request("", method="POST", body="token=" + "x" * 20_000).status_code == 413


def test_a_running_server_follows_the_password(runs, serve, tmp_path):
    server = serve(runs, password_file=(path := tmp_path / "password"))
    cookie = {"Cookie": server.request(f"?token={server.token}").headers["set-cookie"]}
    ways = [{"Authorization": f"Bearer {server.token}"}, cookie, basic("first"), basic("second")]

    def accepted():
        return [server.request("version", way).status_code == 200 for way in ways]

    assert accepted() == [True, True, False, False]
    save_password(path, b"first")
    assert accepted() == [False, False, True, False]
    assert server.request(f"?token={server.token}").headers["www-authenticate"].startswith("Basic")
    save_password(path, b"second")
    assert accepted() == [False, False, False, True]
    path.unlink()
    assert accepted() == [True, True, False, False]


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"$argon2id$v=19$m=65536,t=3"])
def test_a_damaged_password_file_lets_nobody_in(locked, password_file, content):
    password_file.write_bytes(content)
    assert locked.get("version").status_code == 401
    answer = locked.request("version", basic(PASSWORD))
    assert (answer.status_code, "set-password again" in answer.text) == (503, True)


def test_malformed_credentials_are_refused(locked):
    for credentials in ["", "!", "abc", "\xe9", "bm9jb2xvbg=="]:
        assert locked.request("", {"Authorization": f"Basic {credentials}"}).status_code == 401


def test_the_right_password_is_hashed_once(locked, monkeypatch):
    hashed, is_password = [], basic_auth.is_password
    monkeypatch.setattr(basic_auth, "is_password", lambda *a: hashed.append(a) or is_password(*a))
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: locked.request("version", basic(PASSWORD)), range(16))
        assert {answer.status_code for answer in answers} == {200}
    assert len(hashed) == 1


def test_guesses_take_turns_and_hold_up_no_user(locked, monkeypatch):
    assert locked.request("version", basic(PASSWORD)).status_code == 200
    hashing, release = [], threading.Event()
    monkeypatch.setattr(basic_auth, "MAX_WAITING", 3)
    monkeypatch.setattr(
        basic_auth, "is_password", lambda *guess: hashing.append(guess) or not release.wait(30)
    )
    with ThreadPoolExecutor(6) as pool:
        guesses = [pool.submit(locked.request, "version", basic(n)) for n in range(6)]
        while not hashing or sum(guess.done() for guess in guesses) < 3:
            time.sleep(0.01)
        assert locked.request("version", basic(PASSWORD)).status_code == 200
        at_once = len(hashing)
        release.set()
    assert at_once == 1
    assert sorted(guess.result().status_code for guess in guesses) == [401] * 3 + [429] * 3


@contextmanager
def forwarding(port, prefix, strips):
    """Another local port for the server. With no prefix it is as an SSH tunnel."""

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{prefix}/"):
                return self.send_error(404)
            path = self.path.removeprefix(prefix) if strips else self.path
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", path, headers=dict(self.headers))
                answer = connection.getresponse()
                self.send_response_only(answer.status)
                for header in answer.getheaders():
                    self.send_header(*header)
                self.end_headers()
                return self.wfile.write(answer.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}{prefix}/"
        proxy.shutdown()


def expect_refusals(page, count):
    assert ["401" in error for error in page.errors] == [True] * count
    page.errors.clear()


@pytest.mark.parametrize(("prefix", "strips"), [("", False), ("/a/b", True), ("/a/b", False)])
def test_a_browser_behind_a_tunnel_or_a_prefix(page, server, prefix, strips):
    with forwarding(server.port, prefix, strips) as root:
        page.goto(f"{root}?token={server.token}")
        assert page.url == root
        page.get_by_role("link", name="private-run").click()
        figure_slot(page, "signal:reward_mean")
        assert page.url.startswith(f"{root}run?run=private-run")
        assert [cookie["path"] for cookie in page.context.cookies()] == [prefix or "/"]
        page.goto("about:blank")


def test_two_dashboards_on_one_host_keep_their_own_cookies(page, server, runs, serve):
    both = [server, serve(runs)]
    for served in both:
        page.goto(served.url())
    assert [page.goto(f"http://127.0.0.1:{served.port}/").status for served in both] == [200, 200]


def test_signing_in_with_the_form_keeps_the_view(page, server):
    view = f"http://127.0.0.1:{server.port}/run?run=private-run"
    page.goto(view)
    page.get_by_label("Token").fill("a guess")
    page.keyboard.press("Enter")
    assert "not accepted" in page.get_by_role("alert").inner_text()
    page.get_by_label("Token").fill(f" {server.url()} ")
    page.get_by_role("button", name="Sign in").click()
    figure_slot(page, "signal:reward_mean")
    assert page.url == view
    expect_refusals(page, 2)


@pytest.mark.parametrize(("typed", "status"), [(PASSWORD, 200), ("a guess", 401)])
def test_signing_in_with_the_password(browser, locked, typed, status):
    credentials = {"username": "anyone", "password": typed}
    with browser.new_context(http_credentials=credentials) as context:
        tab = context.new_page()
        assert tab.goto(f"http://127.0.0.1:{locked.port}/run?run=private-run").status == status
        if status == 200:
            figure_slot(tab, "signal:reward_mean")
        else:
            assert "needs its password" in tab.inner_text("h1")
