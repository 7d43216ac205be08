"""The digests that stand for hidden keys. See lua/limits/hiding.lua."""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Iterable, Mapping

from throttle.errors import StoreUnavailable
from throttle.formatting import DIGEST_START, printable
from throttle.rules.keys import Key
from throttle.rules.quantities import show
from throttle.store.connection.script import Store
from throttle.store.wire.tokens import from_token, to_token

HIDDEN = "hidden"  # Stands for any key while the salt is out of reach.
_DIGEST = re.compile(rf"{DIGEST_START}[0-9a-f]{{12}}")


def new_salt() -> str:
    return secrets.token_hex(16)


def digest_of(salt: str | None, token: str) -> str:
    if not salt:
        return HIDDEN
    digest = hashlib.sha1(f"{salt}{token}".encode(), usedforsecurity=False)  # Lua has no other.
    return DIGEST_START + digest.hexdigest()[:12]


def is_digest(key: object) -> bool:
    return isinstance(key, str) and bool(_DIGEST.fullmatch(key))


def hide(main: Store, scopes: Iterable[str] = ()) -> str:
    """Mark these scopes in the main partition, and return its salt."""
    return str(main.call("hide", {"scopes": list(scopes), "salt": new_salt()})[0]["salt"])


def name_limiters(store: Store, rules: Iterable[str], keys: Mapping[str, Key]) -> list[str]:
    """Name a running job's limiters for a log. `keys` are by rule, for those that have one."""
    tokens = {to_token(rule): to_token(key) for rule, key in keys.items()}
    try:
        shown = store.call("shown", {"keys": tokens})[0]["keys"] if tokens else {}
    except StoreUnavailable:
        shown = dict.fromkeys(tokens, HIDDEN)
    return [
        printable(
            f"{rule} (key {show(from_token(shown[to_token(rule)]))})" if rule in keys else rule
        )
        for rule in rules
    ]
