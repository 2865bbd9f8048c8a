"""Requests and replies on the wire: what both endpoints share, and a package for each."""
