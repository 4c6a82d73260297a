"""How a secret turns up in text: escaped, encoded, cut, or as the password of a database's URL."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from jinja2.utils import htmlsafe_json_dumps

from loopkit._language.origins import DATABASE_SCHEME

# Shorter text than these could stand in data by chance.
_SHORTEST_BASE64 = 8
PIECE_LENGTH = 12

WORD = re.compile(rf"""[^\s,"'\\]{{{PIECE_LENGTH},}}""")
"""What may be a token or a key, or a stretch of one."""

_DATABASE_URL = re.compile(rf"\s*(?:jdbc:)?{DATABASE_SCHEME}(\S+)\s*", re.IGNORECASE)
URL_IN_TEXT = re.compile(rf"""\b{DATABASE_SCHEME}[^\s"']+""", re.IGNORECASE)
_PASSWORD_OPTION = re.compile(r"[?&]password=([^&]+)")
_LOGIN = re.compile(r"://[^\s/:]{0,200}:\S{1,500}@")


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _percent_encoded(encode: Callable[..., str], safe: str, text: str) -> str:
    return encode(_bytes(text), safe=safe)


def _base64(offset: int, text: str) -> str:
    """Return the characters that the text alone decides, when `offset` bytes stand before it."""
    content = bytes(offset) + _bytes(text)
    own = base64.b64encode(content).decode()[(offset * 8 + 5) // 6 : len(content) * 8 // 6]
    return own if len(own) >= _SHORTEST_BASE64 else text


# A placeholder in a journal holds an index into this, so only add to its end.
FORMS: tuple[Callable[[str], str], ...] = (
    str,
    str.strip,
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: str(htmlsafe_json_dumps(text))[1:-1],  # The filter tojson.
    partial(_percent_encoded, quote, ""),
    partial(_percent_encoded, quote, "/"),  # The filter urlencode.
    partial(_percent_encoded, quote, "!'()*"),  # JavaScript's encodeURIComponent.
    partial(_percent_encoded, quote, "!$&'()*+,/:;=@"),  # The least that a path needs.
    partial(_percent_encoded, quote_plus, ""),  # A form.
    partial(_percent_encoded, quote_plus, "!$'()*,/:?@"),  # The least that a query needs.
    *(partial(_base64, offset) for offset in range(3)),  # Basic authentication, after any name.
)


def pieces(word: str) -> Iterator[str]:
    return (word[start : start + PIECE_LENGTH] for start in range(len(word) - PIECE_LENGTH + 1))


def secret_pieces(secret: str) -> Iterator[str]:
    """Yield what shows that text has part of a secret. A URL's scheme and host do not."""
    for word in WORD.findall(secret):
        for part in re.split(r"[/:@.?&]", word) if "://" in word else [word]:
            yield from pieces(part)


def may_hold_password(text: str) -> bool:
    """A quick test of any text, such as a packed value, that spares most a closer look."""
    return "://" in text and ("password=" in text or _LOGIN.search(text) is not None)


def holds_password(text: str) -> bool:
    """Say whether a database's URL with a password stands anywhere in a text."""
    urls = (it[0] for it in URL_IN_TEXT.finditer(text)) if may_hold_password(text) else ()
    return any(any(passwords(url)) for url in urls)


def passwords(text: str) -> Iterator[tuple[str, str]]:
    """Yield each password of text that is a database's URL, as written and as decoded."""
    if "://" in text and (url := _DATABASE_URL.fullmatch(text)):
        # By hand, since a password that is not escaped makes `urlsplit` cut in the wrong place.
        address, *options = _PASSWORD_OPTION.split(url[1])
        user, _, written = address.rpartition("@")[0].partition(":")
        is_in_query = "/" in user or re.match(r"\d+/.*\?", written)  # As in host:5432/db?user=a@b
        if written and not is_in_query:
            yield written, unquote(written)
        yield from ((option, unquote_plus(option)) for option in options[::2])
