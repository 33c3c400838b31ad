"""Read a trace in Chrome's JSON format a batch of events at a time, so that memory is bounded."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from torchrl_obs.profile.files import blocks
from torchrl_obs.profile.problems import ProfileError

MAX_EVENT_BYTES = 64 << 20

_Event = TypeVar("_Event")
_BARE_ARRAY = re.compile(rb"\s*\[")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_BEFORE_EVENT = re.compile(rb"\}\s*,\s*(?=\{)")
_CUT_SHORT = "It is cut short: the JSON has no end."


class Trace:
    """A bare array of events, or an object that has them under ``traceEvents``.

    Attributes:
        header: The object's other members. It is whole once all batches are read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: dict[str, Any] = {}

    def batches(self, event: type[_Event]) -> Iterator[list[_Event]]:
        """The events in the file's order, as a ``msgspec.Struct`` of the fields that are wanted.

        A number that is written as a string is read as a number where ``event`` asks for one.
        """
        decoder = msgspec.json.Decoder(list[event], strict=False)  # type: ignore[valid-type]
        with _explained():
            yield from self._batches(decoder)

    def _batches(self, decoder: "msgspec.json.Decoder[Any]") -> Iterator[list[Any]]:
        source = blocks(self.path)
        pending, is_bare = self._enter(source)
        wait_for = 0
        for block in chain([b""], source):
            pending += block
            if len(pending) >= wait_for:
                events = _take_events(pending, decoder)
                # Doubling keeps the time linear where one event spans many blocks.
                wait_for = 0 if events else 2 * len(pending)
                if events:
                    yield events
            _refuse_if_too_long(pending)
        if is_bare:
            yield decoder.decode(pending)
        else:
            members = msgspec.json.decode(b'{"traceEvents":' + pending, type=dict[str, msgspec.Raw])
            yield decoder.decode(members.pop("traceEvents"))
            self.header |= {key: msgspec.json.decode(value) for key, value in members.items()}

    def _enter(self, source: Iterator[bytes]) -> tuple[bytearray, bool]:
        """Read up to the array of events. Returns what is read from its ``[`` on."""
        text, searched = bytearray(), 0
        for block in source:
            text += block
            if bare := _BARE_ARRAY.match(text):
                return text[bare.end() - 1 :], True
            if not re.match(rb"\s*(\{|$)", text):
                raise ProfileError("It is not JSON.")
            for key in _EVENTS_KEY.finditer(text, searched):
                with suppress(msgspec.DecodeError):  # The key may be one of a nested object.
                    self.header = msgspec.json.decode(text[: key.end()] + b"]}")
                    del self.header["traceEvents"]
                    return text[key.end() - 1 :], False
            searched = max(0, len(text) - 256)
            _refuse_if_too_long(text)
        if not text.strip():
            raise ProfileError("It is empty.")
        msgspec.json.decode(text, type=msgspec.Raw)
        raise ProfileError("It has no array traceEvents.")


def lines(path: Path, record: type[_Event]) -> Iterator[list[_Event]]:
    """Likewise for a file with a JSON object on each line."""
    decoder, pending = msgspec.json.Decoder(record, strict=False), bytearray()
    with _explained():
        for block in blocks(path):
            whole, newline, rest = block.rpartition(b"\n")
            if newline:
                yield decoder.decode_lines(pending + whole)
                pending.clear()
            pending += rest
            _refuse_if_too_long(pending)
        yield decoder.decode_lines(pending)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except msgspec.ValidationError as error:
        cause = re.sub(r"\$\[\d+\]\.?", "", str(error)).removesuffix(" - at ``")
        raise ProfileError(f"An event is malformed: {cause}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = re.sub(r"^JSON is malformed: | \(byte \d+\)$", "", str(error))
        message = _CUT_SHORT if _is_cut_short(error) else f"It is not valid JSON: {cause}."
        raise ProfileError(message) from None


def _take_events(pending: bytearray, decoder: "msgspec.json.Decoder[Any]") -> list[Any]:
    """Remove whole events from an array that is still open, and return them.

    A place that looks like the gap between two events may lie in a string or a nested array. Then
    what precedes it does not parse as an array, so a wrong cut cannot go unnoticed.
    """
    for last, following in islice(_gaps_from_end(pending), 4):
        closed = pending[: last + 1]  # A copy, since a field that is `Raw` points into it.
        closed[last] = ord("]")
        try:
            events: list[Any] = decoder.decode(closed)
        except msgspec.DecodeError as error:
            if "trailing characters" in str(error):  # The gap lies in a member after the events.
                break
            if not _is_cut_short(error):
                raise
        else:
            pending[:following] = b"["
            return events
    return []


def _gaps_from_end(text: bytearray) -> Iterator[tuple[int, int]]:
    """Each ``}, {``, as the place after its ``}`` and that of its ``{``."""
    end = len(text)
    while (end := text.rfind(b"}", 0, end)) >= 0:
        if gap := _BEFORE_EVENT.match(text, end):
            yield end + 1, gap.end()


def _refuse_if_too_long(text: bytearray) -> None:
    if len(text) > MAX_EVENT_BYTES:
        raise ProfileError(f"No event ends within {MAX_EVENT_BYTES >> 20} MiB, which is the limit.")


def _is_cut_short(error: Exception) -> bool:
    return "truncated" in str(error)
