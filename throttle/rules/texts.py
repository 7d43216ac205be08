"""Users' text, made safe for a message."""

import json


def printable(value: object) -> str:
    """Spell out escape codes, line breaks and all else that is invisible, as JSON does."""
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in str(value))
