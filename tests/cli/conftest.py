import pytest

from turnwire.testing import FakeServer


@pytest.fixture(autouse=True)
def server(clean_environment, monkeypatch, tmp_path):
    """Every command starts in an empty folder, with this as its default server."""
    with FakeServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.chdir(tmp_path)
        yield server
