"""What a `database` param points to: a PostgreSQL URL, an SQLite file, or the default database."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, unquote_plus

import loopkit
from loopkit import ActionError, Template, as_text, suggest
from loopkit._builtin.sql.syntax import POSTGRESQL, SQLITE, Syntax

_MEMORY = ":memory:"
_URL_FORM = "postgresql://USER:PASSWORD@HOST:PORT/NAME"
_POSTGRES_URL = r"""(?xs)
    [^:]+:// (?: [^:/]* (?: : (?P<password>[^@]*) )? @ )?
    (?: \[[^/?@]+\] | [^/:?@]* ) (?: :[0-9]* )? (?: /[^?@]* )?
    (?: \? (?P<options> [^=@]*+ (?:=.*)? ) )?
"""
# These tune what loopkit sees to itself, so a URL that was written for another program will do.
_NEEDLESS_SQLITE_OPTIONS = ("uri", "timeout", "check_same_thread")


class Address(NamedTuple):
    """With neither `url` nor `file`, it is an SQLite database in memory."""

    url: str | None = None
    file: Path | None = None
    read_only: bool = False
    #: Whether it is the run's own SQLite database, or an empty one in its place.
    is_default: bool = False

    @property
    def syntax(self) -> Syntax:
        return POSTGRESQL if self.url else SQLITE

    @property
    def passwords(self) -> list[str]:
        """Each password in the URL, as it is written and as it is meant; the longest first."""
        match = re.fullmatch(_POSTGRES_URL, self.url or "")
        if not match:
            return []
        own = match["password"] or ""
        options = re.findall("password=([^&]*)", match["options"] or "")
        spellings = {own, unquote(own), *options, *map(unquote_plus, options)}
        return sorted(spellings - {""}, key=len, reverse=True)

    def __repr__(self) -> str:
        return f"<Address of {'PostgreSQL' if self.url else self.file or _MEMORY}>"


def locate(ctx: loopkit.Context, database: Template | None) -> tuple[Address, str]:
    """Also returns what messages call the database, which is never its URL."""
    if database is None:
        return Address(is_default=True), "SQLite"
    name = str(database)
    if name in ctx.databases:
        label, database = f"the database '{name}'", Template((ctx.databases[name],))
    else:
        _refuse_unknown_name(name, ctx.databases)
        label = ""
    if _syntax_of(str(database)) is POSTGRESQL:
        address = Address(url=_postgres_url(database))
        for password in address.passwords:
            ctx.add_secret(password)
        return address, label or "PostgreSQL"
    file, read_only = _sqlite_file(database)
    if not file.parts or str(file) == _MEMORY:
        return Address(is_default=True), label or "SQLite"
    # One file has one queue of writers, by whatever path it is reached.
    return Address(file=ctx.path(file).resolve(), read_only=read_only), label or str(file)


def possible_syntaxes(database: object, names: Collection[str]) -> list[Syntax]:
    """Return what a param can mean before a run. Raises `ActionError` if it can mean nothing."""
    if database is None:
        return [SQLITE]
    if not isinstance(database, Template) or not all(isinstance(p, str) for p in database.parts):
        return [POSTGRESQL, SQLITE]
    if str(database) in names:
        return [POSTGRESQL, SQLITE]
    _refuse_unknown_name(str(database), names)
    syntax = _syntax_of(str(database))
    (_postgres_url if syntax is POSTGRESQL else _sqlite_file)(database)
    return [syntax]


def _refuse_unknown_name(text: str, names: Iterable[str]) -> None:
    if not text:
        raise ActionError(
            f"the database is empty or null. Give a name, a URL or a file; or {_MEMORY} for the "
            "default database.",
            retry=False,
        )
    if not re.search("[./:=]", text):
        raise ActionError(
            f"unknown database '{text}'.{suggest(text, names)} Declare a name under [databases] in "
            f"loopkit.toml, or give a URL, or an SQLite file such as {text or 'data'}.db.",
            retry=False,
        )


def _syntax_of(text: str) -> Syntax:
    scheme = re.match(r"([\w+]+)://", text)
    kind = scheme[1].partition("+")[0].lower() if scheme else None
    if kind in ("postgresql", "postgres"):
        return POSTGRESQL
    if scheme and kind != "sqlite":
        raise ActionError(
            f"there is no driver for {scheme[1]}: the sql actions work with SQLite and PostgreSQL. "
            "For another database, install its driver and use it through python.call.",
            retry=False,
        )
    # A mistyped URL must not become a file whose name holds the password.
    if not scheme and re.search(r"\A\s*\Z|://|\A[^:]*:[^@]*@|\b(?:host|dbname|password) *=", text):
        raise _malformed()
    return SQLITE


def _malformed() -> ActionError:
    return ActionError(
        f"the database's URL cannot be read. Write {_URL_FORM}, with %40 for each @ in the "
        "password; or sqlite:///FILE; or the path of an SQLite file.",
        retry=False,
    )


def _postgres_url(template: Template) -> str:
    url, gaps = "", []
    for part in template.parts:
        if isinstance(part, str):
            url += part
        elif text := as_text(part.value):
            url += quote(text, safe=":", errors="replace") if "://" in url else text
        else:
            gaps.append(len(url))
    for gap in gaps:
        _refuse_empty_part(url[:gap], url[gap:].strip())
    if not re.fullmatch(_POSTGRES_URL, url := url.strip()):
        raise _malformed()
    return url


def _refuse_empty_part(before: str, after: str) -> None:
    """libpq would put its default in place of an empty user, host, port, name or option."""
    is_password = before.endswith("password=") or (before.endswith(":") and after.startswith("@"))
    if before.endswith(tuple("/:@=")) and after[:1] in "/:@?&" and not is_password:
        raise ActionError(
            "an empty value stands for a whole part of the database's URL, so it could lead to "
            "another database. Give the value, or leave that part out of the URL.",
            retry=False,
        )


def _sqlite_file(template: Template) -> tuple[Template, bool]:
    """Return the path in a URL or path, and whether the URL says `mode=ro`."""
    if "://" not in (text := str(template)):
        return template, False
    url = re.fullmatch(r"(?s)[^:]+://(?:/(?:file:)?([^?]*))?(?:\?(.*))?", text)
    if not url:
        raise _malformed()
    options = dict(parse_qsl(url[2] or ""))
    for option, value in options.items():
        if option not in _NEEDLESS_SQLITE_OPTIONS and (option, value) != ("mode", "ro"):
            cause = f"an SQLite URL takes no option but mode=ro. Remove '{option}'."
            raise ActionError(cause, retry=False)
    return _between(template, *url.span(1)), "mode" in options


def _between(template: Template, start: int, end: int) -> Template:
    """Cut a template as its text would be cut. What is left of a value is still a value."""
    parts: list[str | Template.Value] = []
    for part in template.parts:
        text = part if isinstance(part, str) else as_text(part.value)
        kept = text[max(start, 0) : max(end, 0)]
        # An empty value stays, for `ctx.path` to judge.
        if kept or (not text and start <= 0 <= end):
            parts.append(kept if isinstance(part, str) else Template.Value(kept))
        start, end = start - len(text), end - len(text)
    return Template(tuple(parts))
