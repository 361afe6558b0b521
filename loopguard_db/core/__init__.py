"""The rule and the things that it works on. Nothing here does I/O, knows SQL or reads a clock."""
