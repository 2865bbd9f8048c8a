"""The tool loop, with no I/O."""
