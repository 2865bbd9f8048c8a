"""The files that the commands read, as people edit and paste them: a refusal names the cause."""

from pathlib import Path

import pytest

from turnwire import (
    Client,
    ConfigError,
    Conversation,
    ConversationFileError,
    ConversionError,
    attach,
)

SAVED = Conversation(["Hello"]).to_json()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"```json\n{SAVED}```\n", "Markdown fence"),
        (f"// mine\n{SAVED}", "no comments"),
        (SAVED.replace('"Hello"', '"Hello",'), "no comma before a closing bracket"),
        (SAVED.replace('"Hello"', "“Hello”"), "LEFT DOUBLE QUOTATION MARK"),
        (SAVED[:-5], "ends too early"),
        (SAVED[: SAVED.index("llo")], "ends too early"),
        ("\ufeff\r\n", "it is empty"),
    ],
)
def test_a_conversation_that_is_not_json_says_why(text, words):
    with pytest.raises(ConversationFileError, match=words):
        Conversation.from_json(text.encode())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("```toml\n[models.m]\n```\n", "Markdown fence"),
        ("[models.m]\r\nreasoning =\u00a0true\r\n", "line 2, .* U.00A0 .NO-BREAK SPACE"),
        ("[models.m]\nreasoning =", "not valid TOML"),
        ('[models.m]\nsampling = "NEVER"', "from: always, never, without_effort, effort_none.$"),
        ('[servers.s]\noutput_limit = ""', "from: max_tokens, max_completion_tokens.$"),
        ('[servers.s]\nsend_reasoning = ["all"]', "from: reasoning_content, reasoning, "),
    ],
)
def test_wrong_declarations_say_what_to_write(text, words):
    Path("ours.toml").write_bytes(text.encode())
    with pytest.raises(ConfigError, match=words):
        Client(capabilities="ours.toml")


def test_a_nul_in_an_attachment_is_located():
    with pytest.raises(ConversionError, match="line 2 holds a NUL byte"):
        attach(b"one\ntw\0o\n")
