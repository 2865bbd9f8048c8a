"""What users pickled with a release opens, with every field that has been added since."""

import dataclasses
import pickle
from pathlib import Path

import msgspec
import pytest

from turnwire import Client, Conversation, Usage

SAMPLES = sorted((Path(__file__).parents[1] / "samples").glob("values-*.pickle"))


def touch_every_field(value):
    if dataclasses.is_dataclass(value):
        inside = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, msgspec.Struct):
        inside = msgspec.structs.astuple(value)
    elif isinstance(value, Conversation):
        inside = value.messages
    else:
        inside = value if isinstance(value, list | tuple) else ()
    return 1 + sum(map(touch_every_field, inside))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_released_pickles_open_whole(sample):
    values = pickle.loads(sample.read_bytes())
    assert touch_every_field(list(values.values())) > 100
    assert values["reply"].usage == Usage(input_tokens=5, output_tokens=7)
    assert values["reply"].headers == {}
    assert values["error"].partial == values["reply"]
    assert values["result"].value == "Looking."
    conversation = values["conversation"]
    assert Conversation.from_json(conversation.to_json()) == conversation
    assert Client(model="gpt-5.6-terra").explain(conversation).body["input"]
