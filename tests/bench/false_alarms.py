"""`make test-torch`: real PyTorch's results must pass `check`, and corrupted ones must get no explanation."""

import collections
import sys

import numpy as np
import torch

import poolcli
from poolcli.pool import edited
from poolcli.suites.generate import Recipe
from tests.bench.peers import torch_pool

CASES = 1000  # for each dtype


def draw(number, dtype, rng):
    """Mostly the fuzzer's cases; every tenth is a global average of a large plane, every tenth adaptive."""
    if number % 10 == 0:
        shape = (1, 2, *rng.integers(64, 700, 2))
        x = (rng.standard_normal(shape) + 3, rng.standard_normal(shape), np.full(shape, 0.1))[number // 10 % 3]
        return poolcli.Pool("avg", global_pool=True, dialect="torch"), x.astype(dtype)
    pinned = {"dialect": "torch"}
    if number % 10 == 1:
        pinned["output_size"] = rng.integers(1, 7, rng.integers(1, 4)).tolist()
    case = Recipe(pinned, np.dtype(dtype), seed=int(rng.integers(2**30))).case(number)
    if case.op.kind == "avg" and case.op.kernel and len(case.plan.axes) > 1 and number % 7 == 0:
        return edited(case.op, divisor=int(rng.integers(1, 9))), case.x
    return case.op, case.x


def torch_results(op, x, rng):
    leaf = torch.from_numpy(x).requires_grad_()
    y = torch_pool(op, leaf)
    dy = rng.standard_normal(y.shape).astype(x.dtype)
    return {"y": y.detach().numpy(), "dy": dy, "dx": torch.autograd.grad(y, leaf, torch.from_numpy(dy))[0].numpy()}


def main():
    rng, tally = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0), collections.Counter()
    for dtype in ("float32", "float16"):
        done = number = 0
        while done < CASES:
            op, x = draw(number := number + 1, dtype, rng)
            try:
                results = torch_results(op, x, rng)
            except (RuntimeError, NotImplementedError) as error:
                if "not implemented for 'Half'" not in str(error):
                    raise
                continue
            done += 1
            report = poolcli.check(x, op, **results)
            tally[f"{dtype} {'passed' if report else 'FALSE ALARMS'}"] += 1
            if not report:
                print(dtype, x.shape, op, *((m.tensor, m.wrong, m.worst) for m in report.mismatches), sep="\n  ")
            elif done % 5 == 0 and results["y"].size > 8:
                results["y"].flat[rng.integers(results["y"].size, size=2)] = rng.uniform(300, 900, 2)
                corrupted = poolcli.check(x, op, y=results["y"])
                tally["corruptions " + ("MISJUDGED" if corrupted or corrupted.explanations else "unexplained")] += 1
    print(*(f"{count} {what}" for what, count in sorted(tally.items())), sep="\n")
    return any("FALSE" in what or "MISJUDGED" in what for what in tally)


if __name__ == "__main__":
    sys.exit(main())
