"""The tokens of a run that began before format 3. It must go on with the same ones, faults and all."""

import numpy as np

from llm_studio.data.examples import Conversation, Message
from llm_studio.encoding.chat_format import Tools
from llm_studio.encoding.encoder import Encoder
from llm_studio.encoding.marks import ASKED, USER
from llm_studio.encoding.rendering import Rendered
from llm_studio.encoding.thinking import Reply
from llm_studio.encoding.tokens import Ids
from llm_studio.encoding.turn_ends import Ending


class EarlierEncoder(Encoder):
    def _render_answer(self, context: Conversation, tools: Tools, prompt: str, answer: Message) -> Rendered:
        known = {key: value for key, value in answer.items() if key != "thinking"}
        return Rendered(prompt, self.chat.render([*context, known], tools, open_turn=False))

    def _separate(self, answer: Message) -> Reply:
        return Reply(answer)

    def _whole_ids(self, side: Rendered, ids: dict[str, Ids]) -> Ids:
        return ids[side.whole]

    def _ending(self, answer: Message) -> Ending:
        return self.chat.ends.first_marker() or Ending(self.chat.tokenizer.eos_token_id)

    def _cut(self, prompt: Ids, context: Conversation, tools: Tools, room: int) -> Ids:
        """From the middle, sparing a BOS and the tokens that open the answer."""
        if len(prompt) <= room:
            return prompt
        opener = self.chat.plain_ids(self.chat.render([USER], open_turn=True).rpartition(ASKED)[2])
        has_bos = prompt[0] == self.chat.tokenizer.bos_token_id
        front = int(has_bos) if self.limits.truncation == "keep_end" else room - min(len(opener), room - 1)
        return np.concatenate([prompt[:front], prompt[len(prompt) - (room - front) :]])
