"""Makes a failure occur again in a new process, after the fewest earlier calls that it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from poolcli.casefiles.folders import case_name
from poolcli.findings.experiments import Experiments, FailedCase
from poolcli.fuzzing.log import Entry, Log
from poolcli.generation.blueprint import SMALL_WORK, Blueprint
from poolcli.generation.factors import Factors

_SUSPECT_CALLS = 8
_MOST_CALLS = 1000  # which is enough to fill most caches


def reproduced(entry: Entry, log: Log, experiments: Experiments) -> FailedCase | None:
    """None if it does not fail again."""
    name, factors, experiments = case_name(entry.number), entry.factors, replace(experiments, restarts=True)

    def fails(call: Factors) -> FailedCase | None:
        blueprint = experiments.space.admit(call)
        return experiments.failure(blueprint, blueprint.case(name)) if blueprint else None

    def after(earlier: Sequence[Factors]) -> FailedCase | None:
        return fails(factors.with_calls(tuple(earlier)))

    if found := fails(factors.alone) or (factors.interposed and fails(factors.with_calls((), factors.interposed))):
        return found
    found = next(filter(None, map(after, _suspect_calls(entry, log))), None)
    step = len(found.factors.earlier) // 2 if found else 0
    while found and step:  # Runs of calls are left out, first long ones and then shorter ones.
        for start in reversed(range(0, len(found.factors.earlier), step)):
            calls = found.factors.earlier
            if len(calls) > step and not (experiments.is_spent and len(calls) > _SUSPECT_CALLS):
                found = after(calls[:start] + calls[start + step :]) or found
        step //= 2
    return found


def _suspect_calls(entry: Entry, log: Log) -> Iterator[list[Factors]]:
    """Its own earlier calls, the last ones, those on the same shape, the very first, and then all small ones."""
    before, shape = log.before(entry), entry.blueprint.plan.input_shape

    def calls(blueprints: Sequence[Blueprint]) -> list[Factors]:
        return [call.alone for each in blueprints for call in (*each.factors.earlier, each.factors)]

    same_shape = [each for each in before if each.plan.input_shape == shape]
    groups = (before[-1:], same_shape[:1], same_shape[-_SUSPECT_CALLS:], before[:1], before[-_SUSPECT_CALLS:])
    small = [each for each in before if each.work <= SMALL_WORK]
    own = list(entry.factors.earlier)
    yield from filter(None, [own, *(calls(group) + own for group in (*groups, small[-_MOST_CALLS:]))])
