"""Hooks that wire a guard into an SDK. Each module imports its own SDK and no other."""
