"""Finds Python's codec for a charset, as HTTP names it."""

import codecs
import re
from functools import lru_cache

# Names that IANA or browsers know, and Python does not, as a pattern and its codec.
_ALIASES = (
    (r"(?:cs)?(?:windows|dos|ibm|cp|ccsid)-?0*(\d+)", r"cp\1"),
    (r"(?:cs)?iso[-_]?8859-?(\d+?)(?:-?[ie])?", r"iso8859-\1"),
    (r"(?:cs)?windows-?31j", "cp932"),
    (r"cseucpkdfmtjapanese|extended_unix_code_packed_format_for_japanese", "euc-jp"),
    (r"(?:cs)?ks_?c_?5601.*|iso-ir-149", "euc-kr"),
    (r"gb_2312(?:-80)?", "gb2312"),
    (r"iso-10646-ucs-2|ucs-2|(?:cs)?unicode", "utf-16"),
    (r"iso-10646-ucs-4|csucs4", "utf-32"),
    (r"latin-9", "iso8859-15"),
    (r"mac", "mac-roman"),
    (r"(?:cs)?(koi8|utf)-?(r|u|7|8|16|32)(be|le)?", r"\1-\2\3"),
    (r"cs(.+)", r"\1"),
)
# Servers use these names for Windows' larger sets, and browsers read them so. In ISO-8859-1
# itself, the byte of a euro sign would become a control character.
_SUPERSETS = {
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gbk",
    "euc_kr": "cp949",
}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "charmap")


@lru_cache(maxsize=64)
def codec_for(charset: str | None) -> str:
    """Return UTF-8 for no charset, and for a name such as "binary" that is not one."""
    label = (charset or "utf-8").strip("' ").lower().removeprefix("x-")
    aliases = (
        it.expand(name) for pattern, name in _ALIASES if (it := re.fullmatch(pattern, label))
    )
    for name in (label, *aliases):
        if is_encoding(name) and (codec := codecs.lookup(name).name) not in _NOT_CHARSETS:
            return _SUPERSETS.get(codec, codec)
    return "utf-8"


def is_encoding(name: str) -> bool:
    """Return whether Python has a codec of this name for text, which base64 is not."""
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True
