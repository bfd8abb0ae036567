"""Checks of a configuration's values, and the error messages that name what is wrong."""

import difflib
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real

from layerwatt._core import printable
from layerwatt._text import plain_text

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring = 2, 80


def plain(text: object) -> str:
    """The text with its control characters made harmless."""
    return printable(plain_text(str(text)))


def quote(value: object) -> str:
    return "null" if value is None else _brief.repr(value)


def nearest(name: object, known: Iterable[str]) -> str:
    """A question that offers the known name most like `name`."""
    by_case = {one.lower(): one for one in sorted(known)}
    found = difflib.get_close_matches(str(name)[:80].lower(), by_case, 1, 0)
    return f"Did you mean {by_case[found[0]]}?" if found else ""


def _unquote(value: object) -> str:
    return ", without quotes" if isinstance(value, str) and value[:1].isdigit() else ""


def whole(value: object, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(
            f"{what} cannot be {quote(value)}. Give a whole number from {least}{_unquote(value)}."
        )
    return int(value)


def positive(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 2**53:
        remedy = f"Give a number above 0 and below 2^53{_unquote(value)}."
        raise ValueError(f"{what} cannot be {quote(value)}. {remedy}")
    return float(value)


def at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"The limit of {limit:,} {what} is passed. Check the sizes and repeats.")


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Turns any failure into a ValueError that starts with `place`. A missing package stays one."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{place}: {error}") from error
    except Exception as error:
        cause = plain(str(error).strip().partition("\n")[0] or type(error).__name__)
        raise ValueError(f"{place}: {cause}") from error
