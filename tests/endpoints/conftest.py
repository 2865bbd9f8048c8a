from tests.support.ways import server, side, way  # noqa: F401
