from tests.support.transports import authority, call, serve, serve_each_way, transport

__all__ = ["authority", "call", "serve", "serve_each_way", "transport"]
