"""Ids come from strangers: this keeps them inert in terminals, logs and error messages."""


def printable(text: str) -> str:
    """Spell out line breaks, escape codes and invisible characters as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
