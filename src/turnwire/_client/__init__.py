"""One I/O-free call and tool loop, and the two thin clients that move their bytes."""
