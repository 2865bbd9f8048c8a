"""One WebSocket connection, as a transport: a request's body is a frame, and so is each event.

The response's status is 101, or that with which the upgrade was refused. `read` returns whole
messages, parted by NUL, which no JSON holds. Leaving the block closes the connection, unless
`drain` was called.
"""
