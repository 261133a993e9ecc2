"""Serves requests in this process, as the serving job does."""

from llm_studio.inference.params import SamplingParams
from llm_studio.serving.protocol import GenerationRequest, ServedModel
from llm_studio.serving.request_queue import PendingRequest, RequestQueue
from llm_studio.serving.scheduler import serve_next_model
from tests.support.tables import user


def serve(models, *requests):
    queue, requests_in_queue = RequestQueue(), [PendingRequest(each) for each in requests]
    assert all(map(queue.put, requests_in_queue))
    while pending := queue.peek():
        serve_next_model(pending, queue, models)
    return [pending.output for pending in requests_in_queue]


def request(ref, *messages, saved_at=0, **sampling):
    model, params = ServedModel(ref=ref, saved_at=saved_at), SamplingParams(**{"max_tokens": 8} | sampling)
    return GenerationRequest(model=model, messages=list(messages or [user("Hi")]), params=params)
