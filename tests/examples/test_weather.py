from turnwire.testing import Call, FakeServer, Turn


def test_the_trip_crosses_from_responses_to_a_chat_only_server(example, server):
    server.add(Turn(reasoning="Look.", calls=[Call("forecast", {"city": "Oslo"})]), "A coat.")
    with FakeServer(Call("forecast", {"city": "Lima"}), "A hat.", chat_only=True) as local:
        done = example("weather.py", local.url)
    assert done.stdout == "[forecast: 3 °C, sleet]\nA coat.\nA hat.\n", done.stderr
    assert server.requests[1].body["input"][1]["encrypted_content"]
    messages = local.requests[1].body["messages"]
    assert [m["content"] for m in messages if m["role"] == "tool"] == [
        "3 °C, sleet",
        "24 °C, sunny",
    ]
