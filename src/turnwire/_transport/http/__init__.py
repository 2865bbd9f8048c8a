"""The HTTP libraries, each behind the one interface."""
