"""Has the model write prompts until there are enough. Its replies are cached, so a job that runs again goes on."""

import random
import re
from pathlib import Path

from llm_studio.data.examples import MODEL_WRITTEN
from llm_studio.data.near_duplicates import without_near_duplicates
from llm_studio.data.reasoning import split_tags
from llm_studio.errors import InputError, RunError
from llm_studio.inference.factory import create_backend
from llm_studio.inference.params import CompletionOutput, MissingAnswer, SamplingParams
from llm_studio.prompt_generation.plan import MAX_ATTEMPTS
from llm_studio.records.answers import PromptRecord
from llm_studio.records.progress import Outcome
from llm_studio.records.prompts_folder import PromptsFolder, PromptsPlan
from llm_studio.records.reporter import ProgressReporter, StopRequested
from llm_studio.reports.harms import is_repetitive
from llm_studio.utils.files import write_json_lines
from llm_studio.utils.wording import pluralize

_EXAMPLES_SHOWN = 6
_MIN_BATCH = 16
_INSTRUCTION = (
    "We collect messages that people send to an assistant. {description}\n"
    "Write one more, in the same language and of a like length, on something that no earlier one is about. "
    "Give the message alone, and do not answer it."
)


def run_prompts_job(folder: PromptsFolder, home: Path | None = None) -> Outcome:
    plan, reporter = folder.plan(home), ProgressReporter(folder)
    config, requests = plan.config, [_request(plan, n) for n in range(MAX_ATTEMPTS * plan.config.prompts.count)]
    reporter.update("loading_model")
    backend = create_backend(plan.model, requests, folder, config.hardware, reporter, config.prompts.concurrency)
    if not (pending := list(filter(backend.accepts, requests))):
        raise InputError(
            f"{plan.model.name} cannot read these examples: they are too long, or its template refuses them."
        )
    params, written, asked, problem = SamplingParams(**config.generation.model_dump()), list[str](), 0, ""
    try:
        while pending and (lacking := config.prompts.count - len(written)):
            batch, pending = pending[: max(lacking, _MIN_BATCH)], pending[max(lacking, _MIN_BATCH) :]
            replies = backend.generate_cached(batch, params, "writing")
            results = [replies[request.key] for request in batch]
            problem = next((each.reason for each in results if isinstance(each, MissingAnswer)), problem)
            texts = [text for each in results if isinstance(each, CompletionOutput) and (text := _prompt_text(each))]
            written += without_near_duplicates(texts, [*plan.known, *written])[:lacking]
            asked += len(batch)
            system = {"system": plan.system} if plan.system else {}
            rows = (system | {"prompt": text, MODEL_WRITTEN: plan.model.name} for text in written)
            write_json_lines(folder.prompts_file, rows)
    except StopRequested:
        return Outcome(status="stopped", message=f"Stopped after {pluralize(len(written), 'new prompt')}.")
    finally:
        backend.unload()
    message = f"{pluralize(len(written), 'new prompt')} from {pluralize(asked, 'request')}."
    if len(written) < config.prompts.count:
        message += f" The other replies were near-duplicates, cut or missing. {problem or 'Try a stronger model.'}"
    if not written:
        raise RunError(message)
    return Outcome(status="finished", message=message)


def _request(plan: PromptsPlan, number: int) -> PromptRecord:
    """Returns a conversation in which the examples are the model's own earlier replies, which small models follow."""
    shown = random.Random(f"{plan.config.generation.seed} {number}").sample(
        plan.examples, min(_EXAMPLES_SHOWN, len(plan.examples))
    )
    instruction = _INSTRUCTION.format(description=plan.config.prompts.description or "")
    messages = []
    for index, example in enumerate(shown):
        messages += [{"role": "user", "content": "Write another." if index else instruction}]
        messages += [{"role": "assistant", "content": example}]
    # With few examples, only the number tells two requests apart, and equal ones would get equal replies.
    last = {"role": "user", "content": f"{instruction} (Message {number + 1})"}
    return PromptRecord(key=str(number), rows=[number + 1], prompt=[*messages, last])


def _prompt_text(reply: CompletionOutput) -> str:
    text = re.sub(r'^["“]([^"“”]*)["”]$', r"\1", split_tags(reply.text)[1].strip())
    return "" if reply.cut or is_repetitive(text) or not re.search(r"\w", text) else text
