"""Faults that scripts/fuzz.py found, each cut down to its smallest form."""

from tests.support.canned import completed, event, message, read, reasoning, sse
from turnwire import Reasoning, Text, TextDelta


def shown(events):
    return "".join(event.text for event in events if isinstance(event, TextDelta))


def test_deltas_join_to_the_text_when_a_later_item_speaks_first():
    body = sse(
        event("output_text.delta", 2, delta="One. "),
        event("output_text.delta", 1, delta="Two."),
        event("output_item.done", 0, item=reasoning()),
        completed(),
    )
    reply, events = read("responses", body)
    assert shown(events) == reply.text == "One. Two."
    assert [type(part) for part in reply.message.parts] == [Reasoning, Text, Text]


def test_deltas_join_to_the_text_when_the_final_output_adds_an_earlier_message():
    body = sse(
        event("output_text.delta", 1, delta="Streamed. "),
        completed(message("Unannounced."), message("Streamed. ")),
    )
    reply, events = read("responses", body)
    assert shown(events) == reply.text == "Streamed. Unannounced."
