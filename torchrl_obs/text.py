"""Make users' and models' text safe to show."""

import re

# Control characters but tab and newline, Unicode line separators and direction overrides, and
# lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""Spell out what a terminal would obey or UTF-8 cannot encode.

    >>> print(printable("\x1b[2Jhi"))
    \x1b[2Jhi
    """
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def shorten(text: str, limit: int) -> str:
    """Keep ``limit`` characters from the two ends, where questions and answers are.

    >>> shorten("abcdefgh", 4)
    'ab [4 characters left out] gh'
    """
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"
