"""The conversation of a chat, and the file that keeps it."""

from __future__ import annotations

import os
from pathlib import Path

from turnwire import Conversation, ConversationFileError, Message


class History:
    """Only finished turns enter it. `system`, if given, replaces the saved system prompt."""

    def __init__(self, path: str | None, system: str | None, *, must_exist: bool = False) -> None:
        self._path = None if path is None else Path(os.path.expanduser(path))
        self._system = system
        self._must_exist = must_exist
        self._unsaved: list[Message] = []
        self._conversation = self._load(otherwise=Conversation())

    def check_writable(self) -> None:
        """Refuse now a place that could not keep the answer once it has been paid for."""
        if self._path is not None:
            folder = self._path.resolve().parent
            if not (folder.is_dir() and os.access(folder, os.W_OK)):
                raise ConversationFileError(
                    f"Cannot save to {str(self._path)!r}: its folder is missing or read-only. "
                    "Choose another path."
                )

    def followed_by(self, *messages: Message) -> Conversation:
        conversation = self._conversation
        return Conversation([*conversation.messages, *messages], system=conversation.system)

    def add(self, grown: Conversation) -> None:
        """Take what a copy from `followed_by` has gained."""
        self._unsaved += grown.messages[len(self._conversation.messages) :]
        self._conversation = grown

    def save(self) -> None:
        """Append to the file as it is now, so that what another program wrote there stays."""
        if self._path is None or not self._unsaved:
            return
        earlier = self._conversation.messages[: -len(self._unsaved)]
        saved = self._load(otherwise=Conversation(earlier, system=self._conversation.system))
        saved.messages += self._unsaved
        saved.save(self._path)
        self._unsaved = []

    def _load(self, *, otherwise: Conversation) -> Conversation:
        conversation = otherwise
        if self._path is not None and (self._must_exist or self._path.exists()):
            conversation = Conversation.load(self._path)
        if self._system is not None:
            conversation.system = self._system
        return conversation
