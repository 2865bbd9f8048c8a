"""`turnwire chat`."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Unpack

import click

from turnwire import (
    Client,
    Compacted,
    Event,
    Part,
    Reply,
    ReplyEnd,
    ToolResult,
    TurnwireError,
    UserMessage,
    attach,
)
from turnwire._cli import answers, prompts, terminal
from turnwire._cli.flags import (
    ClientFlags,
    client_flags,
    message_flags,
    model_flag,
    open_client,
    text,
)
from turnwire._cli.history import History
from turnwire._cli.wording import error_in_flags

_AGAIN = "Enter sends the message again."


@click.command()
@click.argument("prompt", nargs=-1, type=text)
@model_flag
@message_flags
@click.option(
    "--compact-at",
    type=click.IntRange(min=1),
    default=100_000,
    show_default=True,
    metavar="TOKENS",
    help="Compact the conversation past this size, and when the server says that it is too long.",
)
@client_flags
def chat(
    prompt: tuple[str, ...],
    path: str | None,
    sources: tuple[str, ...],
    as_json: bool,
    compact_at: int,
    **flags: Unpack[ClientFlags],
) -> None:
    """Ask a model, and stream its answer.

    The message is what is piped in, followed by PROMPT. With neither, the chat is interactive.
    The file of --conversation is made if need be, and saved after each turn.
    """
    with open_client(flags) as client:
        history = History(path, flags.get("system"))
        history.check_writable()
        attachments: list[Part] = [attach(source) for source in sources]
        talk = _Talk(client, history, as_json, compact_at)
        if not prompt and prompts.is_keyboard():
            talk.converse(attachments)
        elif parts := [*attachments, *prompts.from_pipe_and_words(prompt)]:
            talk.ask_once(UserMessage(*parts))
        else:
            click.get_current_context().fail("There is no prompt. Give one, or pipe one in.")


@dataclass(frozen=True, slots=True)
class _Talk:
    client: Client
    history: History
    as_json: bool
    compact_at: int

    def ask_once(self, message: UserMessage) -> None:
        try:
            is_whole = self._take_turn(message)
        finally:
            self.history.save()
        if not is_whole:
            raise click.exceptions.Exit(answers.NOT_WHOLE)

    def converse(self, attachments: list[Part]) -> None:
        """Take turns until Ctrl-D. The attachments go with each message until one is answered."""
        earlier = len(self.history.followed_by().messages)
        resumed = f"Carrying on after {earlier} messages. " if earlier else ""
        click.echo(f"{resumed}Ctrl-C cancels an answer, and Ctrl-D leaves.", err=True)
        unanswered: list[Part] = []
        for line in prompts.from_keyboard():
            unanswered = prompts.from_words([line]) or unanswered
            if unanswered and self._try_turn(UserMessage(*attachments, *unanswered)):
                attachments, unanswered = [], []
                self._try_to_save()
        self.history.save()

    def _try_turn(self, message: UserMessage) -> bool:
        try:
            self._take_turn(message)
        except KeyboardInterrupt:
            terminal.complain(f"Cancelled. {_AGAIN}")
        except TurnwireError as error:
            terminal.complain(f"{error_in_flags(error)} {_AGAIN}")
        else:
            return True
        return False

    def _try_to_save(self) -> None:
        try:
            self.history.save()
        except TurnwireError as error:
            terminal.complain(f"{error} The turn is kept, and saving will be tried again.")

    def _take_turn(self, message: UserMessage) -> bool:
        """Show the answer, add the turn to the history, and return whether the answer is whole."""
        conversation = self.history.followed_by(message)
        with self.client.run_stream(conversation, compact_at=self.compact_at) as stream:
            replies: list[Reply] = []
            events = _until_reply(stream, replies)
            deque(events, 0) if self.as_json else answers.show(events)
        [reply] = replies
        while isinstance(conversation.messages[-1], ToolResult):  # no tool is offered here
            conversation.messages.pop()
        self.history.add(conversation)
        if self.as_json:
            terminal.write_json(answers.as_record(reply))
        if shortfall := answers.shortfall(reply):
            terminal.complain(shortfall)
        return shortfall is None


def _until_reply(events: Iterable[Event], replies: list[Reply]) -> Iterator[Event]:
    for event in events:
        if isinstance(event, ReplyEnd):
            replies.append(event.reply)
            return
        if isinstance(event, Compacted):
            click.echo("The earlier messages have been compacted.", err=True)
        yield event
