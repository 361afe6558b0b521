"""What the gateway tests run: the real programs, and the fake services that they talk to."""
