"""A resolved request in a few words."""

from poolcli.core.options import QUANTISING, Options
from poolcli.core.plan import Plan
from poolcli.core.spelling import spell, spell_bounds, spell_shape


def describe(op: Options, plan: Plan) -> str:
    words = [op.dialect, plan.kind + (f" power {plan.power:g}" if plan.kind == "lp" else "")]
    if op.kernel is None:
        words.append("global" if op.global_pool else f"adaptive {spell_shape([a.out for a in plan.axes])}")
    else:
        for name, values in plan.window_numbers().items():
            if name == "padding":
                words.append("padding " + spell(values).rstrip(","))
            elif name != "dilation" or max(values) > 1:
                words.append(f"{name} {spell_shape(values)}")
    extras = (
        ["ceil"] * op.ceil_mode + [f"divisor {op.divisor}"] * bool(op.divisor) + ["channels-last"] * len(plan.trailing)
    )
    for name in (*QUANTISING, "clamp", "activation"):
        if (value := getattr(op, name)) is not None:
            extras.append(f"{name.replace('_', ' ')} {spell_bounds(value) if name == 'clamp' else value}")
    return " ".join(words + extras + [f"{name}={choice}" for name, choice in op.rules])
