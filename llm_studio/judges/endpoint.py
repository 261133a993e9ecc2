"""An LLM judge at an OpenAI-compatible endpoint. It gives its reasons, and then its verdict."""

from collections.abc import Iterator, Sequence

from llm_studio.errors import RunError
from llm_studio.inference.openai_client import OpenAIClient
from llm_studio.inference.openai_parameters import RequestBody
from llm_studio.inference.params import CompletionOutput, MissingAnswer
from llm_studio.judges.loop import JudgeContext
from llm_studio.judges.prompt import judge_prompt, reply_format
from llm_studio.judges.reply import parse_reply
from llm_studio.judges.verdicts import NO_VERDICT, commonest_problem
from llm_studio.records.answers import Judgement, JudgeQuestion
from llm_studio.settings.answers import JudgeSettings
from llm_studio.utils.explanations import JUDGE_KEY
from llm_studio.utils.files import fingerprint

_MAX_UNREADABLE = 40  # A judge that begins with this many is not paid for the rest.


def judge(settings: JudgeSettings, questions: Sequence[JudgeQuestion], context: JudgeContext) -> Iterator[Judgement]:
    """Yields the endpoint's judgements. A reply with no readable verdict is asked for once more."""
    client = OpenAIClient(str(settings.url), JUDGE_KEY, settings.concurrency)
    asked_again: set[int] = set()
    unreadable: list[Judgement] = []
    has_verdict = False

    def ask(index: int) -> None:
        question, is_again = questions[index], index in asked_again
        body, is_retry = _request_body(settings, question), question.key in context.failed_before
        client.add_request(index, body, fingerprint(question.prompt), is_retry=is_retry, first=is_again)

    def poll() -> None:
        context.poll()
        if len(unreadable) >= _MAX_UNREADABLE and not has_verdict:
            raise RunError(f"{settings.title} gave no readable verdict. {commonest_problem(unreadable)}")

    for index in range(len(questions)):
        ask(index)
    for index, result in client.results(poll):
        judgement = _judgement(questions[index], result, settings)
        yield judgement
        if judgement.preference is not None:
            has_verdict = True
        elif isinstance(result, MissingAnswer) and result.is_retryable:  # The client has tried it again already.
            continue
        elif index not in asked_again:
            asked_again.add(index)
            ask(index)
        elif judgement.comparison not in context.failed_before:
            unreadable.append(judgement)


def _request_body(settings: JudgeSettings, question: JudgeQuestion) -> RequestBody:
    """No temperature is sent, since reasoning models refuse any but their own."""
    kind = reply_format(question)
    schema = {"name": "verdict", "strict": True, "schema": kind.schema()}
    return {
        "model": settings.model,
        "messages": [{"role": "user", "content": judge_prompt(question, settings.rubric, kind.reason_first)}],
        "max_tokens": settings.reply_tokens,
        "response_format": {"type": "json_schema", "json_schema": schema},
    }


def _judgement(question: JudgeQuestion, result: CompletionOutput | MissingAnswer, settings: JudgeSettings) -> Judgement:
    cut = f"Its reply was cut at {settings.reply_tokens:,} tokens, before its verdict. Raise judge.reply_tokens."
    if isinstance(result, MissingAnswer):
        problem = cut if result.kind == "out_of_tokens" else result.reason
        return Judgement(comparison=question.key, preference=None, problem=problem)
    if result.cut:
        return Judgement(comparison=question.key, preference=None, reason=result.text, problem=cut)
    preference, reason = parse_reply(result.text, reply_format(question))
    problem = NO_VERDICT if preference is None else ""
    return Judgement(comparison=question.key, preference=preference, reason=reason, problem=problem)
