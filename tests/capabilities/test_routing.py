import pytest

from tests.support.ways import REASONER, explain
from turnwire import Client, ConfigError, ServerProfile


@pytest.mark.parametrize(
    "model",
    [
        *("gpt-5.6-terra", "GPT-5.6-Terra", "gpt-5", "gpt-5-mini-2025-08-07", "o3", "o4-mini"),
        *("ft:o4-mini-2025-04-16:org::id", "gpt-5.2-pro", "gpt-5.1-codex-max", "o3-deep-research"),
        *("gpt-6-luna", "gpt-6.3-astra", "gpt-5.9", "gpt-7", "gpt-10-nova"),
    ],
)
def test_a_model_that_reasons_goes_to_responses(model):
    assert explain(model=model).endpoint == "responses"


@pytest.mark.parametrize(
    "model",
    [
        *("gpt-4o", "gpt-4.1-mini", "gpt-3.5-turbo", "gpt-35-turbo", "gpt-5-chat-latest"),
        *("ft:gpt-4.1:org::id", "qwen3", "gemini-2.5-pro", "gpt-oss-20b", "openai/gpt-5.6-terra"),
        *("olmo-2", "deepseek-v4-pro"),
    ],
)
def test_any_other_model_goes_to_chat(model):
    assert explain(model=model).endpoint == "chat"


def test_the_route_is_chosen_for_each_request():
    client = Client(model=REASONER)
    models = [REASONER, "gpt-4.1-mini", REASONER]
    assert [client.explain(model=m).endpoint for m in models] == ["responses", "chat", "responses"]


def test_a_server_without_responses_gets_chat():
    explained = explain(server=ServerProfile(name="old", responses=False))
    assert (explained.endpoint, explained.server) == ("chat", "old")
    assert "does not offer Responses" in explained.reason


def test_a_call_beats_the_client_which_beats_the_environment(monkeypatch):
    monkeypatch.setenv("TURNWIRE_ENDPOINT", " Chat ")
    assert explain().endpoint == "chat"
    client = Client(model="qwen3", endpoint="responses")
    assert client.explain().endpoint == "responses"
    assert client.explain(endpoint="auto").endpoint == "chat"
    monkeypatch.setenv("TURNWIRE_ENDPOINT", "both")
    with pytest.raises(ConfigError, match="TURNWIRE_ENDPOINT"):
        Client()


def test_forcing_chat_keeps_what_is_known_about_the_model():
    body = explain(endpoint="chat", temperature=0.5, max_output_tokens=50).body
    assert "temperature" not in body
    assert body["max_completion_tokens"] == 50


def test_a_declaration_is_merged_over_the_built_in_row():
    explained = explain(
        capabilities={"GPT-5.6-*": {"summary": False}}, summary="auto", effort="minimal"
    )
    assert explained.endpoint == "responses"
    assert "reasoning" not in explained.body


def test_a_declaration_may_name_a_base_and_a_name_beats_a_pattern():
    declared = {"prod-*": {"reasoning": False}, "prod-eu": {"base": REASONER}}
    explained = explain(model="prod-eu", capabilities=declared, temperature=0.5)
    assert (explained.endpoint, explained.body["model"]) == ("responses", "prod-eu")
    assert "temperature" not in explained.body
    assert explain(model="prod-us", capabilities=declared).endpoint == "chat"


def test_a_look_up_may_decline_and_one_that_raises_gives_the_unknown_row():
    assert explain(capabilities=lambda model: None).endpoint == "responses"
    assert (
        explain(model="mine", capabilities=lambda model: {"reasoning": True}).endpoint
        == "responses"
    )
    assert explain(capabilities=lambda model: 1 / 0).endpoint == "chat"


def test_declarations_come_from_a_file(tmp_path):
    path = tmp_path / "models.toml"
    path.write_bytes(b'\xef\xbb\xbf[models."qwen3.5"]\r\nreasoning = true\r\n')
    assert explain(model="qwen3.5", capabilities=path).endpoint == "responses"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[models.a]\nreasonin = true", "Did you mean 'reasoning'"),
        ("[model.a]", "Did you mean 'models'"),
        ('[models.a]\nreasoning = "yes"', "Expected `bool`"),
        ('[models.a]\nbase = "terra"', "not a model that turnwire knows"),
        ("[models.qwen3.5]\nreasoning = true", "quote a name with dots"),
        ("[models", "not valid TOML"),
    ],
)
def test_a_wrong_declaration_names_the_file_and_the_cause(tmp_path, text, words):
    (path := tmp_path / "models.toml").write_text(text)
    with pytest.raises(ConfigError, match=r"models\.toml") as raised:
        Client(capabilities=path)
    assert words in str(raised.value)
