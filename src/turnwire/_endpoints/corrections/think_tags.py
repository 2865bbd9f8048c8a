"""A server with no reasoning parser leaves the model's think block at the start of the text."""

from __future__ import annotations

from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Splits text as it arrives. It holds back only what may yet turn out to be a tag.

    Attributes:
        block: The block as it came, with its tags and the blank space around it.
    """

    def __init__(self) -> None:
        self.state: Literal["before", "inside", "after", "absent"] = "before"
        self.block: list[str] = []
        self._held = ""

    def feed(self, text: str) -> tuple[str, str]:
        """Return the thought and the answer that this text makes certain."""
        thought = ""
        if self.state == "before":
            self.block.append(text)
            self._held = self._held + text if self._held else text.lstrip()
            if not self._held.startswith(_OPEN):
                return "", "" if _OPEN.startswith(self._held) else self.give_up()
            self.state, text, self._held = "inside", self._held[len(_OPEN) :], ""
            self.block = ["".join(self.block).removesuffix(text)]
        if self.state == "inside":
            thought, tag, text = (self._held + text).partition(_CLOSE)
            start = thought.rfind("<", 1 - len(_CLOSE))
            is_cut = not tag and start >= 0 and _CLOSE.startswith(thought[start:])
            thought, self._held = (thought[:start], thought[start:]) if is_cut else (thought, "")
            self.block.append(thought + tag)
            self.state = "after" if tag else "inside"
        if self.state == "after":
            answer = text.lstrip()
            self.block.append(text.removesuffix(answer))
            return thought, answer
        return thought, text

    def close(self) -> str:
        """End a block that the model left open, and return the rest of its thought."""
        rest, self._held, self.state = self._held, "", "after"
        self.block.append(rest)
        return rest

    def give_up(self) -> str:
        """Return all that was taken, since it was no think block after all."""
        text = "".join(self.block) + (self._held if self.state == "inside" else "")
        self.state, self.block, self._held = "absent", [], ""
        return text
