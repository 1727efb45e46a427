"""Chooses the cases that cover most within the few bytes that a board has."""

import heapq
import itertools
import math
from collections.abc import Iterable

from poolcli.casefiles.board import CODE_BYTES, accepted_ranges, output_bytes, stored_bytes
from poolcli.casefiles.case import Case
from poolcli.core.spelling import option
from poolcli.errors import PoolError
from poolcli.generation import derived
from poolcli.generation.fields import factors_of


def chosen(cases: Iterable[Case], max_bytes: int, count: int | None = None) -> list[Case]:
    """Greedily, by new features and pairs of them for each byte. The buffer for outputs counts too."""
    fitting = [case for case in cases if stored_bytes(case) + output_bytes(case) + CODE_BYTES <= max_bytes]
    fitting = [case for case in fitting if accepted_ranges(case)]
    if not fitting:
        raise PoolError(f"no case fits into {max_bytes} bytes; raise {option('max_bytes')}, or pin smaller windows")
    taken: list[Case] = []
    traits, seen, used, buffer = [_traits(case) for case in fitting], set[object](), CODE_BYTES, 0
    queue = [(-math.inf, number) for number in range(len(fitting))]
    while queue and len(taken) != count:
        number = heapq.heappop(queue)[1]
        case = fitting[number]
        worth = sum(1 if isinstance(trait, tuple) else 8 for trait in traits[number] - seen) / stored_bytes(case)
        if used + stored_bytes(case) + max(buffer, output_bytes(case)) > max_bytes:
            continue
        if queue and worth < -queue[0][0]:  # its worth has fallen since it was queued
            heapq.heappush(queue, (-worth, number))
            continue
        taken.append(case)
        seen, used, buffer = seen | traits[number], used + stored_bytes(case), max(buffer, output_bytes(case))
    return taken


def _traits(case: Case) -> set[object]:
    plan, factors = case.plan, factors_of(case)
    numbers = derived.numbers(factors, plan)
    sizes = [f"{name} near {max(values).bit_length()}" for name, values in numbers.items()]
    is_small_square = plan.taps <= 9 and len(set(numbers.get("kernel", ()))) == 1
    window = [f"window {numbers.get('kernel')} {numbers.get('stride')}"] if is_small_square else []
    tail = f"tail {numbers['channels'][0] % 4 > 0} {numbers['channels'][0] >= 4}"
    singles = [*derived.features(factors, plan), *sizes, *window, tail, f"data {case.pattern}"]
    return {*singles, *itertools.combinations(singles, 2), *((plan.kind, case.pattern, single) for single in singles)}
