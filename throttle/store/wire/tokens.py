"""Names and keys as the store spells them: ASCII, without its separators, and reversible."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

from throttle.rules.keys import Key

ALL = "*"

_SAFE = ":/@+=-"
_is_plain = re.compile(rf"[\w.~{_SAFE}]*", re.ASCII).fullmatch
_PIECES = re.compile(r"[(),]|[^(),]+")


def to_token(key: Key) -> str:
    """None is `!`, a tuple is `(a,b,)`, and text is percent-encoded."""
    if isinstance(key, str):
        return key if _is_plain(key) else quote(key, safe=_SAFE, errors="surrogatepass")
    if key is None:
        return "!"
    return f"({''.join(f'{to_token(part)},' for part in key)})"


def to_text(token: str) -> str:
    return unquote(token, errors="surrogatepass")


def from_token(token: str) -> Key:
    open_tuples: list[list[Key]] = []
    value: Key = ""
    for piece in _PIECES.findall(token):
        if piece == "(":
            open_tuples.append([])
        elif piece == ",":
            open_tuples[-1].append(value)
            value = ""
        elif piece == ")":
            value = tuple(open_tuples.pop())
        else:
            value = None if piece == "!" else to_text(piece)
    return value
