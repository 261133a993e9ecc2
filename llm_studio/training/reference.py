"""The starting model's scores: computed once before step 1, kept in the run folder, and cached across runs."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from llm_studio.encoding.tokens import Tokens
from llm_studio.files import default_home, fingerprint, make_home, read_json, write_json
from llm_studio.scoring.engine import Engine
from llm_studio.scoring.layouts import distinct
from llm_studio.scoring.tables import Score, ScoreTable


class ReferencePass:
    def __init__(self, engine: Engine, sequences: Iterable[Tokens], stored: Path, conditions: Sequence[object]) -> None:
        """Runs with equal `conditions` share a cache."""
        self._engine, self._stored = engine, stored
        self._cache = default_home() / "cache" / fingerprint(conditions)
        wanted, runtime = distinct(sequences), engine.runtime
        self.known = runtime.gather(self._look_up({tokens.digest for tokens in wanted}) if runtime.is_main else {})[0]
        self.missing = [tokens for tokens in wanted if tokens.digest not in self.known]

    def complete(self, keep_going: Callable[[float], bool], *, fresh_adapter: bool) -> ScoreTable | None:
        """None if `keep_going` ended the pass. The model must still have its starting weights."""
        # A fresh adapter adds zero, so leaving it out only saves time.
        with self._engine.scorer.model.disable_adapter() if fresh_adapter else nullcontext():
            scored = self._engine.score_all(self.missing, keep_going)
        if self._engine.runtime.is_main:
            with suppress(ValueError):  # Scores that are not finite are not kept; the first step reports them.
                write_json(self._stored, self.known | scored)
                self._add_to_cache(scored)
        return self.known | scored if len(scored) == len(self.missing) else None

    def _add_to_cache(self, scored: ScoreTable) -> None:
        if scored:
            with suppress(OSError):  # A run does not depend on the cache.
                make_home(default_home())
                self._cache.mkdir(parents=True, exist_ok=True)
                write_json(self._cache / f"{fingerprint(list(scored))}.json", scored, durable=False)

    def _look_up(self, digests: set[str]) -> ScoreTable:
        known: ScoreTable = {}
        for path in [self._stored, *sorted(self._cache.glob("*.json"))]:
            if len(known) < len(digests):
                rows = read_json(path) or {}
                known = {digest: Score(*row) for digest, row in rows.items() if digest in digests} | known
        return known
