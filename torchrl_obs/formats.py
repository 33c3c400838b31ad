"""How numbers, counts, sizes and times are written for people to read."""

import math
import time
from datetime import UTC, datetime

MISSING = "\N{EN DASH}"


def number(value: float | None) -> str:
    """
    >>> [number(value) for value in (0.123456, 12345.6, 3e-6, -0.0, float("nan"), 2**53)]
    ['0.1235', '12,346', '3e-06', '0', 'NaN', '9,007,199,254,740,992']
    """
    if value is None:
        return MISSING
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e16 else f"{value:z.4g}"


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return number(share)
    if abs(share) >= 10:
        return f"{number(100 * share)}%"
    return f"{share:z.0%}" if share == 0 or abs(share) >= 0.095 else f"{share:z.1%}"


def duration(seconds: float | None) -> str:
    """
    >>> [duration(seconds) for seconds in (0.00042, 0.25, 12.34, 200, 7300, 200_000)]
    ['420 µs', '250 ms', '12.3 s', '3 min 20 s', '2 h 2 min', '2 d 8 h']
    >>> duration(-200), duration(1e300)
    ('-3 min 20 s', '1e+300 s')
    """
    if seconds is None or not math.isfinite(seconds):
        return number(seconds)
    if seconds < 0:
        return f"-{duration(-seconds)}"
    for scale, unit, limit in ((1e6, "µs", 999.5), (1e3, "ms", 999.5), (1, "s", 59.95)):
        if seconds * scale < limit:
            return f"{seconds * scale:.3g} {unit}" if seconds else "0 s"
    for size, small, per_large, large, limit in (
        (1, "s", 60, "min", 60),
        (60, "min", 60, "h", 24),
        (3600, "h", 24, "d", 10_000),
    ):
        whole, rest = divmod(round(seconds / size), per_large)
        if whole < limit:
            return f"{whole} {large}" + (f" {rest} {small}" if rest else "")
    return f"{number(seconds)} s"


def size(count: float | None) -> str:
    """
    >>> size(512), size(3 << 29)
    ('512 B', '1.5 GiB')
    """
    if count is None or not math.isfinite(count):
        return number(count)
    power = min(4, int(math.log(max(1, abs(count)), 1024)))
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def moment(unix_time: float | None) -> str:
    """In UTC, since the server and the browser may be in different zones."""
    if not unix_time or not 0 < unix_time < 1e11:
        return MISSING
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def ago(unix_time: float | None) -> str:
    if not unix_time or not math.isfinite(unix_time):
        return MISSING
    seconds = time.time() - unix_time
    return "just now" if seconds < 60 else " ".join(duration(seconds).split()[:2]) + " ago"


def counted(count: int, noun: str) -> str:
    """A number and its noun.

    >>> counted(1, "step"), counted(1200, "step")
    ('1 step', '1,200 steps')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
