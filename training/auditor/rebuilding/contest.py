"""Runs the attackers that suit a kind of input, and chooses among them without a look at the scored rows."""

from dataclasses import dataclass

import numpy as np

from cutlayer.formats.bundle import Bundle
from cutlayer.formats.features import Array
from cutlayer.training.auditor.rebuilding import decoders, inversion, map_decoders, regressions, tokens
from cutlayer.training.auditor.rebuilding.map_decoders import Material
from cutlayer.training.auditor.rebuilding.problem import Problem
from cutlayer.training.auditor.rebuilding.targets import Columns, Grid, Target, Tokens

_NEARLY_ALL = 0.9
_WELL_OVER_THE_LIMIT = 0.6


@dataclass(frozen=True)
class Outcome:
    """The rows to score, the chosen guess at them, and each attacker's own."""

    rows: Array
    best: Array
    guesses: dict[str, Array]


def run(
    problem: Problem, bundle: Bundle, target: Target, codes: Array | None, rounds: int, material: Material | None
) -> Outcome:
    """Attack one problem, of `rounds` that share a budget.

    `codes` numbers the features if they take few values, and `material` is given if they have a layout.
    """
    if codes is not None:
        return _outcome(problem, target, {"lookup": regressions.lookup(problem, codes)})
    guesses = {
        "linear": regressions.linear(problem),
        "single column": regressions.single_column(problem, problem.x),
        "additive": regressions.additive(problem),
        "neighbours": regressions.neighbours(problem),
    }
    # The costly attackers could not change the verdict where the cheap ones leave so little.
    if _rebuilds(problem, target, guesses, _NEARLY_ALL):
        return _outcome(problem, target, guesses)
    if material is not None:
        guesses["decoder by place"] = map_decoders.decode(problem, material, map_decoders.BUDGET / rounds)
        # On a large extractor the optimiser reaches so few rows that a plain fail would turn into a doubt.
        if _rebuilds(problem, target, guesses, _WELL_OVER_THE_LIMIT):
            return _outcome(problem, target, guesses)
    if isinstance(target, Tokens):
        guesses["calibrated linear"] = tokens.calibrate(problem, guesses["linear"])
        guesses["repeated values"] = tokens.repeated_values(problem)
        guesses["token search"] = tokens.token_search(problem)
    if not isinstance(target, Grid):
        return _outcome(problem, target, guesses | {"network": decoders.network(problem, None)})
    guesses["convolutional decoder"] = decoders.network(problem, target.shape)
    outcome = _outcome(problem, target, guesses)
    optimised = inversion.optimise(problem, bundle, target, _best(problem, target, guesses), inversion.BUDGET / rounds)
    if optimised is None:
        return outcome
    # The optimiser may reach only some of the rows. They are in random order, so those stand for the rest.
    reached = slice(len(optimised))
    others = {name: guess[reached] for name, guess in outcome.guesses.items()}
    return Outcome(outcome.rows[reached], optimised, others | {"optimiser": optimised})


def _rebuilds(problem: Problem, target: Target, guesses: dict[str, Array], share: float) -> bool:
    """Whether the best guess gets this share of what the label leaves unknown, on the rows kept for choosing."""
    left = problem.error(_best(problem, target, guesses)).sum()
    # Labels with few samples can make their means a worse guess than the mean of all.
    without_features = (problem.from_label[problem.asked], problem.known[problem.fit].mean(axis=0, keepdims=True))
    return bool(left <= (1 - share) * min(problem.error(guess).sum() for guess in without_features))


def _outcome(problem: Problem, target: Target, guesses: dict[str, Array]) -> Outcome:
    scored = slice(len(problem.choose), None)
    own = {name: guess[scored] for name, guess in guesses.items()}
    return Outcome(problem.asked[scored], _best(problem, target, guesses)[scored], own)


def _best(problem: Problem, target: Target, guesses: dict[str, Array]) -> Array:
    """The guess that did best on the rows kept for choosing. Each column of a table has its own choice."""
    candidates = list(guesses.values())
    errors = np.nan_to_num([problem.error(guess) for guess in candidates], nan=np.inf)
    if not isinstance(target, Columns):
        return candidates[int(errors.sum(axis=1).argmin())]
    winners = np.argmin([np.bincount(target.column, error) for error in errors], axis=0)
    return np.asarray(np.choose(winners[target.column], candidates))
