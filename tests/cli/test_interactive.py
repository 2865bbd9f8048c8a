import json
import os
from pathlib import Path

import pytest

from tests.support.command import TURNWIRE, Terminal
from turnwire import Conversation
from turnwire.testing import Reject, Stall

pytestmark = pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")


def chat(*arguments):
    return Terminal("chat", "-m", "qwen3", "-c", "c.json", *arguments)


def texts():
    return [message.text for message in Conversation.load("c.json").messages]


def test_each_turn_is_saved_and_attachments_go_once(server):
    Path("notes.txt").write_text("Buy milk.")
    server.add("One.", "Two.")
    with chat("-a", "notes.txt") as terminal:
        terminal.say("First")
        terminal.say("")
        terminal.expect("> ")
        assert texts() == ["First", "One."]
        terminal.type("Café\r")
        assert terminal.leave() == 0
    assert texts() == ["First", "One.", "Café", "Two."]
    assert json.dumps(server.requests[1].body).count("Buy milk.") == 1


def test_a_prompt_on_a_terminal_is_answered_once(server):
    server.add("a\x1b[2Jb")
    with chat("Hi") as terminal:
        assert terminal.wait() == 0
    assert terminal.screen == b"a\\x1b[2Jb\r\n"


def test_ctrl_c_cancels_the_turn_and_the_chat_goes_on(server):
    # Python holds a signal that lands just before a read until it ends. A keep-alive ends it.
    server.add("One.", Stall("Half an answer", keep_alive=0.1), "Three.")
    with chat() as terminal:
        terminal.say("First")
        terminal.say("Second")
        terminal.expect("Half")
        terminal.type("\x03")
        terminal.expect("Cancelled")
        server.wait_for_hangups()
        terminal.say("Third")
        assert terminal.leave() == 0
    assert texts() == ["First", "One.", "Third", "Three."]


def test_enter_sends_a_failed_message_again_with_its_attachments(server):
    Path("notes.txt").write_text("Buy milk.")
    server.add(Reject(400, "Not now."), "One.")
    with chat("-a", "notes.txt") as terminal:
        terminal.say("First")
        terminal.expect("Not now.")
        terminal.say("")
        assert terminal.leave() == 0
    assert server.requests[0].body == server.requests[1].body
    assert texts() == ["First", "One."]


def test_a_turn_that_could_not_be_saved_is_saved_with_the_next(server):
    server.add("One.", "Two.", "Three.")
    with chat() as terminal:
        terminal.say("First")
        terminal.expect("One.")
        terminal.expect("> ")
        Path("c.json").write_text("damaged")
        terminal.type("Second\r")
        terminal.expect("The turn is kept")
        assert Path("c.json").read_text() == "damaged"
        Path("c.json").unlink()
        terminal.say("Third")
        assert terminal.leave() == 0
    assert texts() == ["First", "One.", "Second", "Two.", "Third", "Three."]


def test_redirected_output_gets_only_answers_and_a_line_that_is_not_text_is_refused(server):
    server.add("One.")
    redirected = ["/bin/sh", "-c", 'exec "$@" > answers.txt', "sh", *TURNWIRE]
    with Terminal("chat", "-m", "qwen3", program=redirected) as terminal:
        terminal.expect("> ")
        terminal.type(b"caf\xe9 au lait\r")
        terminal.expect("That line is not utf-8 text")
        terminal.say("First")
        assert terminal.leave() == 0
    assert Path("answers.txt").read_text() == "One.\n"


def test_a_paste_of_several_lines_is_one_message(server):
    if "libedit" in pytest.importorskip("readline").__doc__:
        pytest.skip("needs GNU readline")
    server.add("One.")
    with chat() as terminal:
        terminal.say("\x1b[200~first\nsecond\x1b[201~")
        terminal.expect("One.")
        assert terminal.leave() == 0
    assert texts() == ["first\nsecond", "One."]
