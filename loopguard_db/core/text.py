"""How names are compared, and how strangers' ids are kept inert in terminals, logs and errors."""


def folded(name: str) -> str:
    """A name in which case and outer spaces do not matter, such as an account's. Never an id."""
    return name.strip().lower()


def printable(text: str) -> str:
    """Spell out line breaks, escape codes and invisible characters as backslash escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
