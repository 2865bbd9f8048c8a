"""One model call, with no I/O."""
