import re
import socket
import traceback
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from chat_server import SECRET, ChatServer

from torchrl_obs.doctor import webhook
from torchrl_obs.doctor.webhook import DeliveryError, Webhook
from torchrl_obs.recording.layout import RecordingError

NOW = 1_800_000_000


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(slept=[], time=lambda: NOW)
    clock.sleep, clock.monotonic = clock.slept.append, lambda: sum(clock.slept)
    monkeypatch.setattr(webhook, "time", clock)
    return clock


def failure(url):
    with pytest.raises(DeliveryError) as caught:
        Webhook(url).send("hello")
    whole = "".join(traceback.format_exception(caught.value))
    assert SECRET not in whole
    assert "127.0.0.1" not in whole
    return str(caught.value)


def test_posts_slacks_json(server):
    Webhook(f"{server.url}\n").send("KL rose from 0.02 to 1.5. Héllo")
    payload = {"text": "KL rose from 0.02 to 1.5. Héllo", "mrkdwn": False, "unfurl_links": False}
    assert server.requests == [(f"/services/{SECRET}", "application/json", payload)]


@pytest.mark.parametrize(
    "text",
    [
        "<!channel> <!here|here> <@U123> <#C123> <!subteam^S1>",
        "@channel @here @everyone #general",
        "<https://bad.example|click> https://bad.example/x www.bad.example me@bad.example",
        "[click](//bad) &lt;!channel&gt;",
    ],
)
def test_text_cannot_ping_or_link_and_reads_the_same(server, text):
    Webhook(server.url).send(text)
    [sent] = server.accepted
    assert not re.search(r"[<>]|[@#]\w|://|\w\.[a-z]|\]\(", sent)
    shown = sent.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    assert shown.replace("\u200b", "") == text


def test_long_and_odd_text_is_delivered(server):
    Webhook(server.url).send("\ud800\x1b" + "x" * 100_000)
    assert server.accepted[0].startswith(r"\ud800\x1b")
    assert len(server.accepted[0]) < 4000


def test_retries_with_longer_and_longer_waits(server, clock):
    server.answers = [(500, {}), "drop", (408, {})]
    Webhook(server.url).send("hello")
    assert (server.accepted, clock.slept) == (["hello"], [1, 2, 4])


@pytest.mark.parametrize(
    ("header", "wait"),
    [("17", 17), (formatdate(NOW + 30, usegmt=True), 30), ("soon", 1), ("-5", 1), ("nan", 1)],
)
def test_waits_as_long_as_the_server_asks(server, clock, header, wait):
    server.answers = [(429, {"Retry-After": header})]
    Webhook(server.url).send("hello")
    assert (server.accepted, clock.slept) == (["hello"], [wait])


def test_a_long_retry_after_pauses_without_blocking(server, clock):
    server.answers = [(429, {"Retry-After": "3600"})]
    hook = Webhook(server.url)
    with pytest.raises(DeliveryError, match="429"):
        hook.send("hello")
    assert clock.slept == []
    clock.sleep(3599)
    assert hook.is_paused
    clock.sleep(2)
    assert not hook.is_paused


def test_gives_up(server):
    server.answers = [(503, {})] * 9
    assert "503" in failure(server.url)
    assert len(server.requests) == 4


@pytest.mark.parametrize("status", [302, 403, 404])
def test_a_refusal_or_a_redirect_is_no_delivery_and_is_not_retried(server, status):
    server.answers = [(status, {"Location": server.url})]
    assert str(status) in failure(server.url)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("body", "told"),
    [
        (b"channel_is_archived", " (channel_is_archived)"),
        (f"no_service at {SECRET}".encode(), ""),
        (b"lower_case_token", ""),
        (b"\xff\x1b[2J" * 1000, ""),
    ],
    ids=["code", "url", "token", "bytes"],
)
def test_a_refusal_gives_slacks_reason_and_no_other_text(server, body, told):
    server.answers = [(410, {}, body)]
    cause = failure(f"{server.url}/lower_case_token")
    assert cause == f"The server answered with status 410{told}."


def test_posts_at_most_a_message_a_second(server, clock):
    hook = Webhook(server.url)
    for pause in (0, 0.25, 5):
        hook.send("hello")
        clock.sleep(pause)
    hook.send("hello")
    assert (len(server.accepted), clock.slept) == (4, [0, 1, 0.25, 0.75, 5])


def test_times_out(server, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT_S", 0.05)
    server.answers = ["hang"] * 4
    assert "did not answer" in failure(server.url)


def test_nobody_listens():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        assert "Refused" in failure(f"http://127.0.0.1:{ours.getsockname()[1]}/{SECRET}")


@pytest.mark.parametrize(
    "start",
    ["", "file:///", "http:///", "http://[/", "http://x:port/", "http://a:b@x/", "http://x/é "],
)
def test_a_bad_url_is_refused_and_not_quoted(start):
    with pytest.raises(RecordingError, match="http or https URL") as caught:
        Webhook(start + SECRET)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_an_answer_that_trickles_in_times_out(server, monkeypatch):
    monkeypatch.setattr(webhook, "TIMEOUT_S", 0.2)
    monkeypatch.setattr(webhook, "RETRY_DELAYS_S", ())
    server.answers = ["trickle"]
    assert "did not answer within 0.2 s" in failure(server.url)
