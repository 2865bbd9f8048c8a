import os
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background jobs ignore Ctrl-C, and would pass that on to the programs that we test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def clean_environment(request, monkeypatch):
    """Keep the developer's keys, proxies and settings away from every test but the live ones."""
    if request.node.get_closest_marker("live"):
        return
    for name in list(os.environ):
        ours = name.startswith(("OPENAI_", "TURNWIRE_")) and not name.startswith("TURNWIRE_TEST_")
        if ours or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
