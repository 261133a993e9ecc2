"""An experiment's chat, with two models side by side. It outlives its page, and is kept as a draft."""

import random
import threading
from functools import partial

from pydantic import BaseModel, Field

from llm_studio.data.examples import Message
from llm_studio.errors import InputError
from llm_studio.inference.params import SamplingParams
from llm_studio.pairing.candidates import are_equal
from llm_studio.records.users import acting_as, current_user
from llm_studio.serving.protocol import LOADING, GenerationRequest, ServedModel
from llm_studio.settings.section import ConfigSection
from llm_studio.studio.drafts import Drafts
from llm_studio.studio.request_stream import RequestStream
from llm_studio.studio.serving import ServingClient
from llm_studio.studio.users import Users
from llm_studio.studio.votes import Votes

START, TUNED = "start", "tuned"  # The experiment's own models. Any other goes by its experiment's id.
_LEFT_OUT = "The chat goes on without this round."


class ChatSettings(ConfigSection):
    left: str = START
    right: str = TUNED
    is_blind: bool = False  # Then the sides are the experiment's own two, shuffled.
    system: str = ""
    temperature: float = Field(0.0, ge=0, le=2, title="Temperature")
    max_tokens: int = Field(1024, ge=1, title="Max new tokens")


class ChatSide(BaseModel):
    model: str
    messages: list[Message]
    text: str = ""
    is_cut: bool = False


class ChatRound(BaseModel):
    sides: list[ChatSide]  # From left to right.
    is_whole: bool = False  # One that was stopped or failed is shown, and counts for nothing.
    remark: str = f"Stopped. {_LEFT_OUT}"
    winner: str | None = None


class _StoredChat(BaseModel):
    settings: ChatSettings = ChatSettings()
    rounds: list[ChatRound] = []
    other_rounds: list[ChatRound] = []  # The blind and the open chat each wait while the other is shown.


class ChatSession:
    """One user's chat with one experiment. Several browser tabs may show it."""

    def __init__(self, experiment_id: int, serving: ServingClient, votes: Votes, drafts: Drafts) -> None:
        self._id, self._serving, self._votes, self._drafts = experiment_id, serving, votes, drafts
        stored = _StoredChat.model_validate(drafts.get(_draft_name(experiment_id)))
        self.settings, self.rounds, self._other_rounds = stored.settings, stored.rounds, stored.other_rounds
        self._streams: list[RequestStream] = []  # The last round's, while it is being answered.
        self._lock = threading.RLock()

    @property
    def is_answering(self) -> bool:
        return bool(self._streams)

    def configure(self, settings: ChatSettings) -> None:
        with self._lock:
            if settings.is_blind != self.settings.is_blind:
                self.refresh()
                self.stop()
                self.rounds, self._other_rounds = self._other_rounds, self.rounds
            self.settings = settings
            self._save()

    def send(self, question: str) -> None:
        with self._lock:
            self.refresh()
            settings, last = self.settings, next((past for past in reversed(self.rounds) if past.is_whole), None)
            if self._streams:
                raise InputError("The models are still answering. Wait for them, or press Stop.")
            if last and settings.is_blind and not last.winner:
                raise InputError("Vote on the last answers first. The chat goes on from the better one.")
            names = random.sample([START, TUNED], 2) if settings.is_blind else [settings.left, settings.right]
            system = [{"role": "system", "content": settings.system}] if settings.system.strip() else []
            user_turn = {"role": "user", "content": question}
            prompts = ([*system, *_get_history(last, index), user_turn] for index in range(2))
            sides = [ChatSide(model=name, messages=prompt) for name, prompt in zip(names, prompts, strict=True)]
            # Both get the same seed, so only their weights differ.
            seed = random.randrange(2**31)
            params = SamplingParams(max_tokens=settings.max_tokens, temperature=settings.temperature, seed=seed)
            request = partial(GenerationRequest, params=params, truncate_history=True)
            requests = [request(model=self._get_model(side.model), messages=side.messages) for side in sides]
            self.rounds.append(ChatRound(sides=sides))
            self._save()
            self._streams = list(map(self._serving.generate, requests))

    def refresh(self) -> None:
        """Brings the last round up to date."""
        with self._lock:
            if not self._streams:
                return
            last, outputs = self.rounds[-1], [stream.output for stream in self._streams]
            for side, output in zip(last.sides, outputs, strict=True):
                side.text, side.is_cut = output.text, output.finish_reason == "length"
            if error := next((output.error for output in outputs if output.error), None):
                self._end(f"{error} {_LEFT_OUT}")
            elif all(output.finished for output in outputs):
                last.is_whole = True
                if self.settings.is_blind and are_equal(*(side.text for side in last.sides)):
                    last.winner = "tie"
                self._end("The two answers are the same, so there is nothing to vote on." if last.winner else "")
            else:
                causes = [output.waiting_for for output in outputs]
                cause = LOADING if LOADING in causes else causes[0]
                last.remark = f"Waiting for {cause}…" if all(causes) else ""

    def stop(self) -> None:
        with self._lock:
            if self._streams:
                self._end(f"Stopped. {_LEFT_OUT}")

    def clear(self) -> None:
        with self._lock:
            self.stop()
            self.rounds = []
            self._save()

    def vote(self, index: int | None) -> None:
        """Votes for a side of the last round. None is a tie."""
        with self._lock:
            if self.settings.is_blind and self.rounds and (last := self.rounds[-1]).is_whole and not last.winner:
                winner = "tie" if index is None else last.sides[index].model
                texts = {side.model: side.text for side in last.sides}
                self._votes.add(self._id, last.sides[0].messages, texts, winner)
                last.winner = winner
                self._save()

    def _get_model(self, name: str) -> ServedModel:
        return self._serving.experiment_model(self._id if name in (START, TUNED) else int(name), start=name == START)

    def _end(self, remark: str) -> None:
        for stream in self._streams:
            stream.cancel()
        self._streams, self.rounds[-1].remark = [], remark
        self._save()

    def _save(self) -> None:
        stored = _StoredChat(settings=self.settings, rounds=self.rounds, other_rounds=self._other_rounds)
        self._drafts.save(_draft_name(self._id), stored.model_dump())


class ChatSessions:
    def __init__(self, serving: ServingClient, votes: Votes, drafts: Drafts, users: Users) -> None:
        self._create = partial(ChatSession, serving=serving, votes=votes, drafts=drafts)
        self._drafts, self._users = drafts, users
        self._open: dict[tuple[int, str], ChatSession] = {}

    def get(self, experiment_id: int) -> ChatSession:
        """Returns the current user's own chat."""
        key = experiment_id, current_user().name
        return self._open.get(key) or self._open.setdefault(key, self._create(experiment_id))

    def close(self, experiment_id: int) -> None:
        """Stops every user's chat with an experiment."""
        for user in self._users.load():
            if chat := self._open.pop((experiment_id, user.name), None):
                with acting_as(user):
                    chat.stop()

    def delete(self, experiment_id: int) -> None:
        for user in self._users.load():
            with acting_as(user):
                self._drafts.save(_draft_name(experiment_id), {})


def _draft_name(experiment_id: int) -> str:
    return f"chat {experiment_id}"


def _get_history(last: ChatRound | None, index: int) -> list[Message]:
    """Returns a side's own history. After a vote both sides get the winner's, or in a tie the left's."""
    if last is None:
        return []
    side = last.sides[index]
    if last.winner:
        side = next((other for other in last.sides if other.model == last.winner), last.sides[0])
    return [*(turn for turn in side.messages if turn["role"] != "system"), {"role": "assistant", "content": side.text}]
