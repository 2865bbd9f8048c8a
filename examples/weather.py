"""A streamed tool loop that is saved, and then carried on by another model on another server.

    OPENAI_API_KEY=... python examples/weather.py [LOCAL_URL]

The second model is qwen3, by default on Ollama.
"""

import sys

from turnwire import Client, Conversation, TextDelta, ToolEnd, tool

FORECASTS = {"oslo": "3 °C, sleet", "lima": "24 °C, sunny"}


@tool
def forecast(city: str) -> str:
    """Look up today's weather.

    Args:
        city: The city's name in English.
    """
    return FORECASTS.get(city.lower(), f"There is no forecast for {city}.")


def main(local_url: str = "http://localhost:11434/v1") -> None:
    packing = Conversation(["What should I wear in Oslo today?"], system="Answer in one line.")

    # This model reasons, so it goes to Responses, and its reasoning crosses each tool call.
    with (
        Client(model="gpt-5.6-terra", effort="medium") as client,
        client.run_stream(packing, tools=[forecast]) as stream,
    ):
        for event in stream:
            if isinstance(event, ToolEnd):
                print(f"[{event.call.name}: {event.result.output}]")
            elif isinstance(event, TextDelta):
                print(event.text, end="", flush=True)
    print()
    packing.save("packing.json")

    # The file is all the state that there is. This model goes to Chat Completions.
    packing = Conversation.load("packing.json")
    packing.add("And if I fly on to Lima?")
    with Client(model="qwen3", base_url=local_url) as local:
        print(local.run(packing, tools=[forecast]).text)


if __name__ == "__main__":
    main(*sys.argv[1:])
