import pytest

from tests.support.command import complaint, run
from turnwire.testing import Call, Reject, Turn


def test_the_scripted_demo_tells_its_story_whatever_the_environment(server, tmp_path):
    env = {"HTTP_PROXY": server.url, "TURNWIRE_ENDPOINT": "chat", "OPENAI_API_KEY": "a\nb"}
    done = run("demo", env=env)
    assert (done.returncode, done.stderr) == (0, "")
    rest = done.stdout
    for words in [
        "the model is scripted",
        "/v1/responses",
        "returns reasoning",
        "Flight to Oslo",
        "the reasoning of 1 earlier step",
        "the reasoning of 2 earlier steps",
        "6 messages saved",
        "/v1/chat/completions",
        "Not in Lima",
    ]:
        _, found, rest = rest.partition(words)
        assert found, words
    assert max(map(len, done.stdout.splitlines())) < 80
    assert server.connections == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "endpoints"),
    [
        ("qwen3", ["chat", "chat", "chat"]),
        ("gpt-5.6-terra", ["responses", "responses", "chat"]),
        ("gpt-5-pro", ["responses", "responses", "responses"]),
    ],
)
def test_with_a_model_it_uses_that_server_and_chat_where_tools_work(server, model, endpoints):
    server.add(Call("weather", {"city": "Oslo\x9b"}), "Wear \x1b[2Jone.", "No.")
    done = run("demo", "--model", model, "--base-url", server.url)
    assert (done.returncode, done.stderr) == (0, "")
    assert [request.endpoint for request in server.requests] == endpoints
    assert "3 °C, sleet" in done.stdout
    assert done.stdout.replace("\n", "").isprintable()
    assert "scripted" not in done.stdout
    assert "takes back the reasoning" not in done.stdout


def test_a_real_models_failure_fails_the_demo(server):
    server.add(Reject(404, "No such model."), Turn("Half", stop="max_tokens"), "No.")
    assert "No such model." in complaint(run("demo", "-m", "qwen3"))
    done = run("demo", "-m", "qwen3")
    assert done.returncode == 3
    assert "cut the answer off" in done.stdout
