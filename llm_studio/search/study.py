"""Sampling and pruning, by Optuna. The study is rebuilt from the trials each time, so search.json is its only store."""

from collections.abc import Sequence

import optuna
from optuna.trial import TrialState

from llm_studio.records.search import SearchSpace, Trial
from llm_studio.search.space import OBJECTIVE, applies_to, to_settings
from llm_studio.settings.search import Range

_RANDOM_TRIALS = 6  # TPE begins when this many have a score.
_TRIES_FOR_A_NEW_POINT = 500
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

optuna.logging.set_verbosity(optuna.logging.ERROR)


def suggest_trial(space: SearchSpace, trials: Sequence[Trial], seed: int) -> Trial | None:
    """Returns the next trial, whose settings none has had, or None if there are no more. The first is the default."""
    if not trials:
        return Trial(number=1, settings=space.default)
    study, seed = _rebuild_study(space, trials), (seed * 1009 + len(trials)) % 2**32
    study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, multivariate=False, seed=seed)
    random = optuna.samplers.RandomSampler(seed + 1 & 0xFFFFFFFF)
    for _ in range(_TRIES_FOR_A_NEW_POINT):
        settings = to_settings(space, params := _sample(space, study.ask()))
        if all(settings != trial.settings for trial in trials):
            return Trial(number=len(trials) + 1, settings=settings, params=params)
        study.sampler = random
    return None


def should_prune(space: SearchSpace, trials: Sequence[Trial], trial: Trial) -> bool:
    """Successive halving: a trial goes on if it is in the better half of those that have come to the pause."""
    study = _rebuild_study(space, [other for other in trials if other.number != trial.number])
    return _replay(space, study, trial).should_prune() and trial.number > 1


def find_winner(trials: Sequence[Trial]) -> Trial | None:
    """Returns the best complete trial that is not harmed. Of equals, the earliest wins, and so the default does."""
    scores = {trial.number: trial.result for trial in trials if trial.result and not trial.result.is_harmed}
    best = max(scores, key=lambda number: scores[number].for_ranking, default=None)
    return next((trial for trial in trials if trial.number == best), None)


def find_harmed_leader(trials: Sequence[Trial]) -> Trial | None:
    """Returns the harmed trial with the highest score, unless one without harm scores as much."""
    leader = max((trial for trial in trials if trial.result), key=_score_then_health, default=None)
    return leader if leader and leader.result and leader.result.is_harmed else None


def _score_then_health(trial: Trial) -> tuple[float, bool]:
    assert trial.result is not None
    return trial.result.value, not trial.result.is_harmed


def _rebuild_study(space: SearchSpace, trials: Sequence[Trial]) -> optuna.Study:
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(), pruner=pruner)
    for trial in trials:
        replayed = _replay(space, study, trial)
        replayed.should_prune()  # That enters it in its rung.
        if trial.state != "running":
            study.tell(replayed, trial.result.for_ranking if trial.result else None, _STATES[trial.state])
    return study


def _replay(space: SearchSpace, study: optuna.Study, trial: Trial) -> optuna.Trial:
    choices = {key for key, dimension in space.dimensions.items() if not isinstance(dimension, Range)}
    study.enqueue_trial({key: int(param) if key in choices else param for key, param in trial.params.items()})
    replayed = study.ask()
    if trial.params:  # The default settings may lie outside the space.
        _sample(space, replayed)
    if trial.at_pause:
        replayed.report(trial.at_pause.for_ranking, step=1)
    return replayed


def _sample(space: SearchSpace, trial: optuna.Trial) -> dict[str, float]:
    params: dict[str, float] = {}
    for key, dimension in space.dimensions.items():
        if not applies_to(key, str(to_settings(space, params).get(OBJECTIVE, space.objective))):
            continue
        if isinstance(dimension, Range):
            params[key] = trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log)
        else:
            params[key] = trial.suggest_categorical(key, range(len(dimension)))
    return params
