"""The card that shows how to call a tuned model, at the studio's endpoint or in vLLM."""

import shlex

from h2o_wave import FormCard

from llm_studio.export.formats import FORMATS
from llm_studio.records.run_folder import RunFolder

from ..endpoint.models import model_id
from ..middleware import ENDPOINT_PREFIX
from .html import card, heading, html, link, snippet
from .page import PageContext


def get_endpoint_url(context: PageContext) -> str:
    return f"{context.origin}{context.base}{ENDPOINT_PREFIX}".rstrip("/")


def client_snippet(context: PageContext, model: str) -> str:
    return f"""import os
from openai import OpenAI

client = OpenAI(base_url={get_endpoint_url(context)!r}, api_key=os.environ['STUDIO_KEY'])
messages = [{{'role': 'user', 'content': 'Hello!'}}]
reply = client.chat.completions.create(model={model!r}, messages=messages, temperature=0)
print(reply.choices[0].message.content)"""


def serving_card(context: PageContext, experiment_id: int, run: RunFolder) -> FormCard:
    name, weights = model_id(experiment_id), run.require_weights()
    full_model = FORMATS["merged"].folder(run) if weights.name == "adapter" else weights
    first_step = "" if full_model.is_dir() else "merge it and "
    description = "The studio answers in OpenAI's protocol. Make a key in {}, and put it in STUDIO_KEY."
    return card(
        "bottom",
        heading("Call it from your own programs", html(description, link("Settings", "settings"))),
        snippet(client_snippet(context, name)),
        html(
            "<p>{}, and clients need no change when a better model comes.</p>",
            link("Serve it under an alias", f"aliases/{experiment_id}"),
        ),
        html('<p class="muted">For heavy traffic, {}serve it with vLLM:</p>', first_step),
        snippet(shlex.join(["vllm", "serve", str(full_model), "--served-model-name", name])),
    )
