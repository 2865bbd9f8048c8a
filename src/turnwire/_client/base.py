"""What the sync and async clients share."""

from __future__ import annotations

from typing import Unpack

from turnwire._client.call.call import Call
from turnwire._client.config import ClientConfig
from turnwire._client.plan import Explanation, Input, ask, explain
from turnwire._vocabulary.options import Options


class BaseClient:
    _config: ClientConfig

    def __repr__(self) -> str:
        model, url = self._config.defaults.get("model"), self._config.address.url("")
        return f"{type(self).__name__}(model={model!r}, base_url={url!r})"

    def explain(
        self, input: Input = "Hello", *, stream: bool = False, **options: Unpack[Options]
    ) -> Explanation:
        """Say where a call would go and why, and what it would send and leave out.

        Nothing is sent, and no key is needed. `stream` explains `stream` in place of `send`.
        """
        return explain(self._config, ask(self._config, input, options), stream=stream)

    def _call(self, input: Input, options: Options, *, streams_to_caller: bool) -> Call:
        return Call(
            self._config, ask(self._config, input, options), streams_to_caller=streams_to_caller
        )
