"""Made-up turns. Where their marks land in a rendering shows what a template does, whichever model it is from."""

from typing import Any, Protocol

from llm_studio.data.examples import Message

MARK = "Qzmark"
ASKED, ANSWERED, REASONED = f"{MARK}user", f"{MARK}answer", f"{MARK}reasoning"
USER: Message = {"role": "user", "content": ASKED}
ANSWER: Message = {"role": "assistant", "content": ANSWERED}
SYSTEM: Message = {"role": "system", "content": f"{MARK}system"}
_PARAMETERS = {"type": "object", "properties": {}, "required": []}
TOOLS = [{"type": "function", "function": {"name": f"{MARK}tool", "description": "d", "parameters": _PARAMETERS}}]
_CALL = {"type": "function", "id": "call00001", "function": {"name": f"{MARK}call", "arguments": {}}}
CALL: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
RESULT: Message = {"role": "tool", "content": f"{MARK}result", "name": "n", "tool_call_id": "call00001"}


class Sketch(Protocol):
    """Renders turns with the template's `variables`. It gives no text when the template refuses them."""

    def __call__(self, messages: list[Message], *, open_turn: bool = False, **variables: Any) -> str: ...
