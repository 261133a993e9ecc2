"""The starting model's scores: computed once before step 1, kept in the run folder, and cached across runs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from llm_studio.encoding.tokens import Tokens
from llm_studio.files import default_home, fingerprint, make_home, read_json, write_json
from llm_studio.scoring.batching import distinct
from llm_studio.scoring.budget import Budget
from llm_studio.scoring.tables import ScoreTable, score_all


def reference_scores(
    budget: Budget,
    sequences: Iterable[Tokens],
    stored: Path,
    conditions: Sequence[object],
    keep_going: Callable[[float], bool],
    *,
    fresh_adapter: bool,
) -> tuple[ScoreTable | None, int]:
    """The scores (None if `keep_going` ended the pass), and how many were already known.

    The model must still have its starting weights. Runs with equal `conditions` share a cache.
    """
    runtime, wanted = budget.runtime, distinct(sequences)
    cache = default_home() / "cache" / fingerprint(conditions)
    known = runtime.gather(_known({t.digest for t in wanted}, stored, cache) if runtime.is_main else {})[0]
    # A fresh adapter adds zero, so leaving it out only saves time.
    with budget.scorer.model.disable_adapter() if fresh_adapter else nullcontext():
        scored = score_all(budget, (tokens for tokens in wanted if tokens.digest not in known), keep_going)
    table = known | scored
    if runtime.is_main:
        with suppress(ValueError):  # Scores that are not finite are not kept; the first step reports them.
            write_json(stored, table)
            if scored:
                with suppress(OSError):  # A run does not depend on the cache.
                    make_home(default_home())
                    cache.mkdir(parents=True, exist_ok=True)
                    write_json(cache / f"{fingerprint(list(scored))}.json", scored, durable=False)
    return table if len(table) == len(wanted) else None, len(known)


def _known(digests: set[str], stored: Path, cache: Path) -> ScoreTable:
    known: ScoreTable = {}
    for path in [stored, *sorted(cache.glob("*.json"))]:
        if len(known) < len(digests):
            known = {digest: row for digest, row in (read_json(path) or {}).items() if digest in digests} | known
    return known
