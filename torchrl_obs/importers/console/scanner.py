"""Find the few lines that matter in a stream of console output."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TextIO

from torchrl_obs.importers.console.rows import trl_metrics, trl_role, verl_metrics

MAX_LINE_CHARACTERS = 1 << 20
_FIRST_BLOCK = 1 << 14
# Enough of a row to know it by.
_ROW_START = 1000


class TrlRow(NamedTuple):
    """``metrics`` is empty if the row is cut off."""

    role: Literal["train", "eval", "summary"]
    metrics: dict[str, float]


class VerlRow(NamedTuple):
    step: int
    metrics: dict[str, float]


class Bar(NamedTuple):
    """A progress bar with no label, as the training's is.

    Attributes:
        redrawn: It was wiped to let a line be printed.
    """

    step: int
    total: int
    redrawn: bool = False


class Setting(NamedTuple):
    name: str
    value: int


class Ended(NamedTuple):
    status: Literal["finished", "failed", "cancelled"]
    error: str | None = None


class Problem(NamedTuple):
    message: str


Item = TrlRow | VerlRow | Bar | Setting | Ended | Problem

# tqdm moves up after it draws an inner bar, so that code stays. Colour and all others go,
# and Ray's coloured prefix in one piece, which halves the work.
_TERMINAL_CODE = re.compile(r"\x1b\[(?:36m\([^\n)]{1,200}+\)\x1b\[0m |(?!A)[0-9;?]{0,40}[A-Za-z])")
_BAR_REST = r"\|[^|\n]{0,1000}\| *(\d{1,15})/(\d{1,15}) \[[^\]\n]{0,200}\](?! *\x1b\[A)"
# That of Ray or a logger, srun's label, or the time that a container adds.
_BAR_PREFIX = r"[^\n]{0,200}?[)\]]:?| *\d{1,6}:|\d{4}-\d\d-\d\d[T ][\d:.,+Z-]{8,30} "
_BAR = re.compile(rf"\n(?:{_BAR_PREFIX})? *\d{{1,3}}%" + _BAR_REST)
_ERROR = re.compile(
    r"(?:^|[)\]]:? ?|^ *\d{1,6}: )"
    r"([\w.]{0,200}(?:Error|Exception|Interrupt)(?:\(\w{1,200}\))?(?::.{0,500}|$))",
    re.MULTILINE,
)
_MAX_TRACEBACK_CHARACTERS = 1 << 16
# Each starts with plain text, which the regex engine finds many times faster than alternatives.
_MARKS = {
    "trl": re.compile(r"\{'[^\n{}]*?(?:loss|epoch|_runtime|learning_rate)'[^\n{}]*+\}?"),
    "verl": re.compile(r"step:(?<![\w/]step:)(\d{1,15})( - [^\n]*+)(\n?)"),
    "wiped": re.compile(r"\n {10} *+(?=\n(?!\x1b\[A))"),
    "start": re.compile(
        r"  0%\|(?<![^\n]  0%\|) *+\| 0/(\d{1,15}) \[00:00<\?, \?it/s\](?! *\x1b\[A)"
    ),
    "logging_steps": re.compile(r"logging_steps['\"]?(?:=|: | )(\d{1,9})(?:\.0)?(?![\w.])"),
    "total_steps": re.compile(r"Total (?:training steps:|optimization steps =) (\d[\d,]{0,14})"),
    "traceback": re.compile(r"Traceback \(most recent call last\):"),
    "harmless": re.compile(r"Exception ignored (?:in|on)"),
    "finished": re.compile(r"Final validation metrics"),
    "slurm": re.compile(r"\*\*\* (?:JOB|STEP) [\w.]{1,40} ON \S{1,200} CANCELLED AT [^\n*]{0,200}"),
    "out_of_memory": re.compile(r"Detected \d{1,9} oom[-_]kill event[^\n]{0,200}"),
}
_ONLY_FOR_TRL = ("wiped", "start", "logging_steps")


def blocks(file: TextIO, limit: float = math.inf) -> Iterator[str | Problem]:
    """Whole lines without colour, each block starting with a line break."""
    line, read = "\n", 0
    # The first blocks are small, since telling the format takes only one row.
    while read < limit and (text := file.read(min(max(read, _FIRST_BLOCK), MAX_LINE_CHARACTERS))):
        read += len(text)
        lines, line_break, rest = (line + text).rpartition("\n")
        if lines:
            yield _plain(lines) + "\n"
        if len(rest) > MAX_LINE_CHARACTERS:
            if _has_row(rest[: _ROW_START - MAX_LINE_CHARACTERS]):
                yield Problem("Skipped rows in a line of over 1 Mi characters, which is the limit.")
            rest = rest[-MAX_LINE_CHARACTERS:]
        line = line_break + rest
    yield _plain(line)


def _has_row(text: str) -> bool:
    if not (_MARKS["trl"].search(text) or _MARKS["verl"].search(text)):
        return False
    return any(isinstance(item, TrlRow | VerlRow) for item in scan([text]))


def _plain(text: str) -> str:
    """A log that was copied from a browser has no-break spaces."""
    return _TERMINAL_CODE.sub("", text).replace("\xa0", " ")


def scan(text: Iterable[str | Problem]) -> Iterator[Item]:
    """Rows, endings, and of all bars only a new one and the first after a row or a wipe."""
    scanner = _Scanner()
    for block in text:
        if isinstance(block, Problem):
            yield block
        else:
            yield from scanner.items(block)


class _Scanner:
    def __init__(self) -> None:
        self._marks = dict(_MARKS)
        self._wants_bar = False
        self._wiped = False
        self._wants_error = False
        self._harmless = False

    def items(self, block: str) -> Iterator[Item]:
        marks = [
            (m.start(), kind, m) for kind, mark in self._marks.items() for m in mark.finditer(block)
        ]
        done = 0
        for start, kind, match in sorted(marks):
            if self._wants_bar or self._wants_error:
                yield from self._between(block, done, start)
            yield from self._at(kind, match)
            done = max(done, match.end(2 if kind == "verl" else 0))
        yield from self._between(block, done, len(block))

    def _between(self, block: str, start: int, end: int) -> Iterator[Item]:
        if self._wants_bar and (bar := _first_bar(block, start, end)):
            yield self._bar(int(bar[1]), int(bar[2]))
        end = min(end, start + _MAX_TRACEBACK_CHARACTERS)
        if self._wants_error and (error := _ERROR.search(block, start, end)):
            yield Ended("cancelled" if "KeyboardInterrupt" in error[1] else "failed", error[1])
            self._wants_error = False

    def _at(self, kind: str, match: re.Match[str]) -> Iterator[Item]:
        match kind:
            case "trl":
                yield from self._trl_row(match[0])
            case "verl":
                yield from self._verl_row(int(match[1]), match[2], is_whole=bool(match[3]))
            case "wiped":
                self._wants_bar = self._wiped = True
            case "start":
                yield self._bar(0, int(match[1]))
            case "logging_steps" | "total_steps":
                yield Setting(kind, int(match[1].replace(",", "")))
            case "traceback":
                self._wants_error, self._harmless = not self._harmless, False
                if self._wants_error:
                    yield Ended("failed")
            case "harmless":
                self._harmless = True
            case "finished":
                yield Ended("finished")
            case "slurm":
                yield Ended("cancelled", match[0].strip("* "))
            case "out_of_memory":
                yield Ended("failed", match[0])

    def _bar(self, step: int, total: int) -> Bar:
        bar = Bar(step, total, self._wiped)
        self._wants_bar = self._wiped = False
        return bar

    def _trl_row(self, text: str) -> Iterator[Item]:
        metrics = trl_metrics(text)
        role = trl_role(metrics, is_whole=text.endswith("}"))
        if role is None:
            return
        if not text.endswith("}"):
            yield Problem(f"Skipped a row that is cut off or wrapped: {text[:60]}")
            metrics = {}
        yield TrlRow(role, metrics)
        self._wants_bar, self._wants_error, self._harmless = True, False, False

    def _verl_row(self, step: int, text: str, is_whole: bool) -> Iterator[Item]:
        metrics = verl_metrics(text if is_whole else text.rpartition(" - ")[0])
        if not is_whole:
            yield Problem(
                f"The last line, of step {step}, has no line break and may be half-written. Its "
                "last value is left out."
            )
        if any("/" in name for name in metrics):
            yield VerlRow(step, metrics)
            for kind in _ONLY_FOR_TRL:  # Each costs a pass over all the text.
                self._marks.pop(kind, None)
            self._wants_error = self._harmless = False


def _first_bar(block: str, start: int, end: int) -> re.Match[str] | None:
    """Goes from one ``%|`` to the next, since most lines have none."""
    while (found := block.find("%|", start, end)) >= 0:
        line = block.rfind("\n", start, found)
        if line >= 0 and (bar := _BAR.match(block, line)):
            return bar
        if (start := block.find("\n", found, end)) < 0:
            break
    return None
