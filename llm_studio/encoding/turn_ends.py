"""The token with which an answer ends, and those at which the model stops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llm_studio.encoding.marks import ANSWER, ANSWERED, CALL, MARK, RESULT, USER, Sketch
from llm_studio.encoding.tokens import Ids, as_ids, common_prefix


class Ending(NamedTuple):
    token: int
    trailer: Ids | None = None  # What the template writes after the token. None: it does not write the token.


class TurnEnds:
    def __init__(self, tokenizer: Any, sketch: Sketch, own_stops: Sequence[int]) -> None:
        """`own_stops` are those of the model's generation config."""
        self._tokenizer = tokenizer
        self._markers = {*tokenizer.added_tokens_decoder, *tokenizer.all_special_ids}
        self.own_stops = list(dict.fromkeys([*own_stops, tokenizer.eos_token_id]))
        self.closing = self._after(ANSWERED, sketch([USER, ANSWER]))
        following = self._after(ANSWERED, sketch([USER, ANSWER, USER], open_turn=True))
        self.of_text = self.of_call = self._written(following) or self._next_turns(following)
        if self.of_text.trailer is None:
            call, result = (sketch([USER, CALL, *rest]).partition(f"{MARK}call")[2] for rest in ([], [RESULT]))
            if call and result.startswith(call):
                self.of_call = self._next_turns(self._ids(result.removeprefix(call)))
        self.stops = list(dict.fromkeys([self.of_text.token, self.of_call.token, *self.own_stops]))

    def first_marker(self) -> Ending | None:
        return self._ending_at([place for place, token in enumerate(self.closing) if self._is_marker(token)])

    def _written(self, following: Ids) -> Ending | None:
        """The first of the model's own stops that closes every turn, and not only a conversation's last."""
        always = self.closing[: common_prefix(self.closing, following)]
        stops = [place for place, token in enumerate(always) if token in self.own_stops]
        return self._ending_at(stops) or self.first_marker()

    def _ending_at(self, places: list[int]) -> Ending | None:
        return Ending(int(self.closing[places[0]]), self.closing[places[0] + 1 :]) if places else None

    def _next_turns(self, following: Ids) -> Ending:
        """With no token of its own, an answer ends where the next turn's begins."""
        if len(following) and self._is_marker(token := int(following[0])) and token != self._tokenizer.bos_token_id:
            return Ending(token)
        return Ending(self._tokenizer.eos_token_id)

    def _is_marker(self, token: int) -> bool:
        return token in self._markers and bool(self._tokenizer.decode([token]).strip())

    def _after(self, mark: str, text: str) -> Ids:
        return self._ids(text.partition(mark)[2])

    def _ids(self, text: str) -> Ids:
        return as_ids(self._tokenizer(text, add_special_tokens=False)["input_ids"])
