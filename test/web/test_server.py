import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pytest
from browsing import HOSTILE
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import serving

from torchrl_obs import Recorder
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.web import registry
from torchrl_obs.web.assets import assets
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.figures import Histogram
from torchrl_obs.web.registry import Page
from torchrl_obs.web.server.app import MAX_CHARTS, PAGES_AT_ONCE
from torchrl_obs.web.server.listening import LOOPBACK, listen

FAILURES = {
    "page": (PageError(HOSTILE, 400), 400),
    "recording": (RecordingError("It does not exist."), 404),
    "vanished": (FileNotFoundError(2, "No such file", "run/state"), 404),
    "closed": (PermissionError(13, "Permission denied", "run/state"), 403),
    "extra": (ImportError("Install the extra."), 501),
    "bug": (KeyError("a private detail"), 500),
}


def trial_page(visit):
    if failure := visit.text("fail"):
        raise FAILURES[failure][0].with_traceback(None)
    if name := visit.text("file"):
        return visit.catalog.folder / name
    return Page("error.html", {"heading": "Trial", "message": ascii(dict(visit.query))})


def trial_chart(visit, name):
    if name in FAILURES:
        raise FAILURES[name][0].with_traceback(None)
    return Histogram(title=name, note=visit.changed(), edges=np.arange(3), counts=np.ones(2))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server") / "runs"
    with Recorder(folder / "a") as rec:
        rec.log_step(1, reward_mean=0.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry.PAGES, "trial", trial_page)
        patch.setitem(registry.CHARTS, "trial", trial_chart)
        with serving(folder) as served:
            yield served


def test_a_page_carries_the_version_that_a_poll_gives(server):
    version = server.get("version?run=a").text
    assert f'data-version="{version}"' in server.get("trial?run=a").text


def test_what_arrives_while_a_page_is_built_brings_an_update(tmp_path, serve, monkeypatch):
    with Recorder(tmp_path / "a") as rec:

        def slow_page(visit):
            rec.log_step(2, reward_mean=1.0)
            return trial_page(visit)

        monkeypatch.setitem(registry.PAGES, "slow", slow_page)
        server = serve(tmp_path)
        before = server.get("version?run=a").text
        assert f'data-version="{before}"' in server.get("slow?run=a").text
        assert server.get("version?run=a").text != before


def test_slow_pages_take_few_threads_and_hold_up_no_poll(tmp_path, serve, monkeypatch):
    threads, all_busy, release = set(), threading.Event(), threading.Event()

    def slow_page(visit):
        threads.add(threading.get_ident())
        if len(threads) == PAGES_AT_ONCE:
            all_busy.set()
        release.wait(30)
        return trial_page(visit)

    monkeypatch.setitem(registry.PAGES, "slow", slow_page)
    server = serve(tmp_path)
    with ThreadPoolExecutor(20) as pool:
        pages = [pool.submit(server.get, "slow") for _ in range(20)]
        all_busy.wait(30)
        assert [server.get(path).status_code for path in ["version", "metrics"]] == [200, 200]
        assert (len(threads), any(page.done() for page in pages)) == (PAGES_AT_ONCE, False)
        release.set()
    assert {page.result().status_code for page in pages} == {200}


def test_stopping_neither_waits_for_a_slow_page_nor_complains(tmp_path, monkeypatch, caplog):
    started, release, waits = threading.Event(), threading.Event(), []

    def slow_page(visit):
        started.set()
        waits.append(release.wait(30))
        return trial_page(visit)

    monkeypatch.setitem(registry.PAGES, "slow", slow_page)
    with ThreadPoolExecutor() as pool, serving(tmp_path) as server:
        pool.submit(server.get, "slow")
        started.wait(30)
    assert (waits, caplog.text) == ([], "")
    release.set()


def test_a_query_need_not_be_utf8(server):
    assert r"caf\udce9 \xe9" in server.get("trial?name=caf%E9+%C3%A9").text


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_is_a_page_with_its_status(server, name):
    answer = server.get(f"trial?fail={name}")
    assert answer.status_code == FAILURES[name][1]
    assert 'href="./"' in answer.text
    assert not any(text in answer.text for text in ["<img", "\x1b", "private detail"])


def test_a_fault_is_logged_once_and_without_the_token(tmp_path, serve, monkeypatch, caplog):
    monkeypatch.setitem(registry.PAGES, "trial", trial_page)
    server = serve(tmp_path)
    for _ in range(2):
        assert server.request(f"trial?fail=bug&token={server.token}").status_code == 500
    assert caplog.text.count("KeyError: 'a private detail'") == 1
    assert server.token not in caplog.text


def test_charts_come_in_order_and_fail_alone(server):
    keys = ["trial:b:c", "trial:recording", "trial:bug", "other:x", "other:%FF", "trial:a"]
    figures = server.get("figures?run=a&" + "&".join(f"chart={key}" for key in keys)).json()
    assert [figure["kind"] for figure in figures] == ["histogram", *["lines"] * 4, "histogram"]
    assert [figure["title"] for figure in figures[::5]] == ["b:c", "a"]
    assert figures[0]["note"] == "?run=a"
    assert figures[1]["empty"] == "It does not exist."
    assert "log" in figures[2]["empty"]


def test_the_charts_of_a_request_are_bounded(server):
    assert len(server.get("figures?" + "chart=trial:a&" * MAX_CHARTS).json()) == MAX_CHARTS
    assert server.get("figures?" + "chart=trial:a&" * (MAX_CHARTS + 1)).status_code == 400


def test_a_file_is_sent_in_ranges_and_only_from_inside(server):
    folder = server.catalog.folder
    (folder / "film.mp4").write_bytes(b"0123456789")
    (folder.parent / "secret.mp4").write_bytes(b"secret")
    (folder / "link.mp4").symlink_to(folder.parent / "secret.mp4")
    part = server.get("trial?file=film.mp4", {"Range": "bytes=2-4"})
    assert (part.status_code, part.content) == (206, b"234")
    assert part.headers["content-type"] == "video/mp4"
    for name in ["../secret.mp4", folder.parent / "secret.mp4", "link.mp4", "absent.mp4", "a"]:
        assert server.get(f"trial?file={name}").status_code == 404


@pytest.mark.parametrize("address", ["", "trial?fail=bug", "version", "metrics", "absent"])
def test_every_answer_is_confined_and_never_stored(server, address):
    for headers in [server.get(address).headers, server.request(address).headers]:
        policy = headers["content-security-policy"].split("; ")
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} < set(policy)
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["referrer-policy"] == "no-referrer"
        assert headers["cache-control"] == "no-store"


@pytest.mark.parametrize("name", ["app.js", "app.css", "bokeh.js"])
def test_an_asset_is_kept_for_good_only_under_its_digest(server, name):
    answer = server.request(f"{name}?v={assets()[name].digest}")
    assert answer.text == assets()[name].text
    assert "immutable" in answer.headers["cache-control"]
    assert server.request(f"{name}?v=older").headers["cache-control"] == "no-store"


@pytest.mark.parametrize("address", ["app.css", "trial", "figures?" + "chart=trial:a&" * 20])
def test_compression_suits_the_client(server, address):
    plain = server.get(address).content
    packed = server.get(address, {"Accept-Encoding": "gzip, deflate, br, zstd"})
    assert packed.headers["content-encoding"] == "zstd"
    assert pa.decompress(packed.content, len(plain), "zstd", asbytes=True) == plain
    assert server.get(address, {"Accept-Encoding": "gzip"}).content == plain
    by_proxy = server.get(address, {"Accept-Encoding": "gzip", "X-Forwarded-For": "192.0.2.1"})
    assert gzip.decompress(by_proxy.content) == plain


def test_connections_do_not_wait_to_fill_a_packet():
    with (
        listen(LOOPBACK, 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


VALUES = st.sampled_from(
    ["a", "a@0", "a@9", "..", "/", "\0", "-1", "1e99", "1~1", "x" * 300, HOSTILE]
) | st.text(max_size=5)
NAMES = st.sampled_from(["run", "step", "steps", "page", "sort", "q", "chart", "token"])


@settings(max_examples=150)
@given(st.data(), st.dictionaries(NAMES, VALUES, max_size=3))
def test_no_query_is_a_fault(server, data, query):
    path = data.draw(st.sampled_from([route.path[1:] for route in server.app.routes]))
    pairs = (f"{name}={quote(value)}" for name, value in ({"run": "a"} | query).items())
    assert server.get(f"{path}?{'&'.join(pairs)}").status_code in (200, 400, 404)
