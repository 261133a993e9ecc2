"""Model-written conversations, as the endpoint would keep them."""

from datetime import UTC, datetime, timedelta

from llm_studio.records.traffic import Conversation, TrafficFilter
from tests.support.tables import assistant, user


def keep(studio, number, *, days_ago=0, **changes):
    """Keeps a conversation of the alias `support`, and returns its id."""
    values = {
        "id": f"chatcmpl-{number}",
        "index": 0,
        "model": "support",
        "experiment_id": 1,
        "time": datetime.now(UTC) - timedelta(days=days_ago),
        "seconds": 1.0,
        "finish_reason": "stop",
        "messages": [user(f"Question {number}?")],
        "answer": assistant(f"Answer {number}"),
    }
    conversation = Conversation(**values | changes)
    studio.traffic.keep(conversation, studio.traffic.settings(conversation.model))
    studio.traffic.store.count(TrafficFilter(id=conversation.id))  # This waits until it is stored.
    return conversation.id
