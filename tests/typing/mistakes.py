"""Each ignored line is a mistake. Both checkers fail on an ignore comment that is not needed."""

from turnwire import AsyncClient, Client, Conversation, UserMessage, tool
from turnwire.gateway import create_app
from turnwire.testing import FakeServer, Turn


@tool
def weather(city: str) -> str:
    return city


def plain(city: str) -> str:
    return city


async def options(client: Client, other: AsyncClient) -> None:
    Client(modle="gpt-5")  # type: ignore[call-arg]
    Client("gpt-5")  # type: ignore[call-arg]
    Client(on_notice="warn")  # type: ignore[arg-type]
    Client(capabilities={"ours": {"sampling": "sometimes"}})  # type: ignore[typeddict-item]
    client.send("Hi", temprature=0)  # type: ignore[call-arg]
    client.send("Hi", effort="huge")  # type: ignore[arg-type]
    client.send("Hi", endpoint="completions")  # type: ignore[arg-type]
    client.stream("Hi", max_output_tokens="9")  # type: ignore[arg-type]
    client.parse("Hi", int, max_tokens=9)  # type: ignore[call-arg]
    client.run("Hi", max_turn=3)  # type: ignore[call-overload]
    client.run_stream("Hi", sumary="auto")  # type: ignore[call-overload]
    await other.send("Hi", temprature=0)  # type: ignore[call-arg]


def wire_parameters(client: Client) -> None:
    client.send("Hi", responses_params={"max_tool_call": 3})  # type: ignore[arg-type]
    client.send("Hi", responses_params={"max_tool_calls": "3"})  # type: ignore[arg-type]
    client.send("Hi", chat_params={"sead": 1})  # type: ignore[arg-type]
    client.send("Hi", tools=[{"type": "web_serch"}])  # type: ignore[list-item]
    client.send("Hi", tools=[{"type": "file_search"}])  # type: ignore[list-item]
    client.send("Hi", tools=[{"type": "web_search", "size": "low"}])  # type: ignore[list-item]


def tools(client: Client) -> None:
    weather(3)  # type: ignore[arg-type]
    weather(town="Oslo")  # type: ignore[call-arg]
    client.send("Hi", tools=[plain])  # type: ignore[list-item]
    client.send("Hi", tool_choice="weather")  # type: ignore[arg-type]
    client.run("Hi", approve=plain)  # type: ignore[arg-type]


def gateway() -> None:
    create_app(respones=True)  # type: ignore[call-arg]
    create_app(agent=plain)  # type: ignore[arg-type]


def values(client: Client, conversation: Conversation) -> str:
    conversation.add({"role": "user", "content": "Hi"})  # type: ignore[arg-type]
    UserMessage(["Hi"])  # type: ignore[arg-type]
    client.run([UserMessage("Hi")])  # type: ignore[call-overload]
    client.send("Hi").text = "Bye"  # type: ignore[misc]
    FakeServer(Turn("Hi", stop="length"))  # type: ignore[arg-type]
    return client.parse("Hi", int).value  # type: ignore[return-value]
