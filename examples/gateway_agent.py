"""An agent for the gateway. It needs no model: it counts the turns of each session.

turnwire serve --responses --agent examples.gateway_agent:answer
"""

from collections import Counter
from collections.abc import AsyncIterator

from turnwire import Image
from turnwire.gateway import AgentRequest, takes

turns: Counter[str] = Counter()


@takes(images=True)
async def answer(request: AgentRequest) -> AsyncIterator[str]:
    turns[request.session_key] += 1
    yield f"Turn {turns[request.session_key]}. "
    yield f"You said {request.text!r}"
    images = sum(isinstance(part, Image) for part in request.message.parts)
    yield f", with {images} image(s)." if images else "."
