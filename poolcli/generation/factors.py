"""A case as plain factors, which drawing, mutation, shrinking and the search for a trigger all change one at a time."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from poolcli.casefiles.case import Case, Placement
from poolcli.core.notation import NAMED_PADDINGS
from poolcli.core.options import QUANTISING

WINDOW_NUMBERS = ("kernel", "stride", "dilation", "padding")
CODE_OPTIONS = (*QUANTISING, "clamp", "activation")
_PER_AXIS = {"input": 1, "kernel": 1, "stride": 1, "dilation": 1, "padding": (0, 0), "output": 1}  # on an idle axis


class Setting(NamedTuple):
    """The choices for which a library usually has separate code, and which it may decline as a whole."""

    kind: str
    dims: int
    dtype: str
    layout: str
    windows: str
    divisor: bool


class Size(NamedTuple):
    """A factor that is a number. Its `axis` is -1, -2 or -3; None means all axes, or that it has none."""

    name: str
    axis: int | None = None

    def __str__(self) -> str:
        return self.name if self.axis is None else f"{self.name}[{self.axis}]"

    @property
    def least(self) -> int:
        return 0 if self.name == "padding" else 1


@dataclass(frozen=True)
class Factors:
    kind: str
    dtype: str
    layout: str
    windows: str  # "sliding", "global" or "adaptive"
    input: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    output: tuple[int, ...]  # only adaptive windows use it
    batch: int = 1
    channels: int = 1
    named_padding: str | None = None  # takes the place of `padding`
    ceil_mode: bool = False
    count_include_pad: bool | None = None
    divisor: int | None = None
    power: float | None = None
    codes: tuple[tuple[str, Any], ...] = ()  # zero points, scales and a clamp, as Pool takes them
    backward: bool = False
    data: str = "plain"  # a pattern of `data.py`
    mixes_data: Literal["finite", "all"] | None = None  # the other patterns that some planes have
    seed: int = 0  # of the data
    placement: Placement = field(default_factory=Placement)
    earlier: "tuple[Factors, ...]" = ()
    interposed: "Factors | None" = None

    @classmethod
    def plainest(cls, setting: Setting) -> "Factors":
        """One cell under a window of one tap."""
        axes: dict[str, Any] = {name: (idle,) * setting.dims for name, idle in _PER_AXIS.items()}
        divisor = 3 if setting.divisor else None
        return cls(setting.kind, setting.dtype, setting.layout, setting.windows, **axes, divisor=divisor)

    @classmethod
    def of(cls, case: Case) -> "Factors":
        op, plan = case.op, case.plan
        channels = plan.channels * plan.planes_per_sample
        return cls(
            plan.kind,
            plan.element.name,
            plan.layout,
            "sliding" if op.kernel else "global" if op.global_pool else "adaptive",
            input=tuple(axis.size for axis in plan.axes),
            output=tuple(axis.out for axis in plan.axes),
            kernel=tuple(axis.kernel for axis in plan.axes),
            stride=tuple(axis.stride for axis in plan.axes),
            dilation=tuple(axis.dilation for axis in plan.axes),
            padding=tuple((axis.lo, axis.hi) for axis in plan.axes),
            batch=plan.planes * plan.channels // channels,
            channels=channels,
            named_padding=str(op.padding) if op.padding in NAMED_PADDINGS else None,
            ceil_mode=op.ceil_mode,
            count_include_pad=op.count_include_pad,
            divisor=op.divisor,
            power=op.power,
            codes=tuple((name, getattr(op, name)) for name in CODE_OPTIONS if getattr(op, name) is not None),
            backward=case.dy is not None,
            data=case.pattern,
            placement=case.placement,
            earlier=tuple(map(cls.of, case.earlier)),
            interposed=cls.of(case.interposed) if case.interposed else None,
        )

    @property
    def dims(self) -> int:
        return len(self.input)

    @property
    def axes(self) -> range:
        return range(-self.dims, 0)

    @property
    def setting(self) -> Setting:
        return Setting(self.kind, self.dims, self.dtype, self.layout, self.windows, self.divisor is not None)

    @property
    def shape_sizes(self) -> list[Size]:
        return [Size("batch"), Size("channels"), *(Size("input", axis) for axis in self.axes)]

    @property
    def window_sizes(self) -> list[Size]:
        names = {"sliding": WINDOW_NUMBERS, "global": (), "adaptive": ("output",)}[self.windows]
        return [Size(name, axis) for name in names if name != "padding" or not self.named_padding for axis in self.axes]

    def get(self, size: Size) -> int:
        value = getattr(self, size.name)
        if isinstance(value, tuple):
            value = value[size.axis or -1]
        return int(max(value) if size.name == "padding" else value)

    def changed(self, **changes: Any) -> "Factors":
        """The other calls change alike wherever they agreed with this one, so that they stay its near twins."""
        if not (self.earlier or self.interposed):
            other = object.__new__(Factors)  # a run makes some 100,000 of these, and `replace` is ten times slower
            vars(other).update(vars(self), **changes)
            return other

        def along(call: Factors) -> Factors:
            agreed = {name: value for name, value in changes.items() if getattr(call, name) == getattr(self, name)}
            twin = replace(call, **agreed)
            return twin if len({len(getattr(twin, name)) for name in _PER_AXIS}) == 1 else call

        interposed = along(self.interposed) if self.interposed else None
        return replace(replace(self, earlier=tuple(map(along, self.earlier)), interposed=interposed), **changes)

    def with_size(self, size: Size, number: int) -> "Factors":
        old, new = getattr(self, size.name), (number, number) if size.name == "padding" else number
        if not isinstance(old, tuple):
            return self.changed(**{size.name: number})
        values = tuple(new if size.axis in (None, axis) else old[axis] for axis in self.axes)
        return self.changed(**{size.name: values})

    def with_window(self, size: Size, number: int) -> "Factors":
        """As `with_size`, but the input follows, so that the number of windows and the cells left over stay."""
        other = self.with_size(size, number)
        if self.windows != "sliding" or size.name not in WINDOW_NUMBERS:
            return other
        inputs = []
        for axis in self.axes:
            steps, rest = divmod(self.input[axis] - self.input_for(axis, 1), self.stride[axis])
            inputs.append(max(other.input_for(axis, steps + 1) + min(rest, other.stride[axis] - 1), 1))
        return other.changed(input=tuple(inputs))

    def widened(self, axis: int | None = None) -> "Factors":
        """With a larger window and more padding, on one axis or on all."""
        kernel, padding = Size("kernel", axis), Size("padding", axis)
        return self.with_size(kernel, self.get(kernel) + 2).with_size(padding, self.get(padding) + 1)

    def input_for(self, axis: int, windows: int) -> int:
        """The cells that so many sliding windows cover exactly. Under wide padding it can be below 1."""
        covered = (windows - 1) * self.stride[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1
        if self.named_padding in ("same", "same-lower"):
            return (windows - 1) * self.stride[axis] + 1
        return covered - (0 if self.named_padding else sum(self.padding[axis]))

    def with_axes(self, sources: list[int | None]) -> "Factors":
        """Each new axis copies one of these, or is idle: one cell under one tap."""
        return self.changed(
            **{
                name: tuple(idle if source is None else getattr(self, name)[source] for source in sources)
                for name, idle in _PER_AXIS.items()
            }
        )

    def with_setting(self, setting: Setting) -> "Factors":
        """The last axes stay. Sliding windows that take the place of others cover about the same cells."""
        other = self.with_axes([axis if axis >= -self.dims else None for axis in range(-setting.dims, 0)])
        if setting.windows == "sliding" != self.windows:
            outputs = other.output if self.windows == "adaptive" else (1,) * setting.dims
            kernel = tuple(max(size // count, 1) for size, count in zip(other.input, outputs, strict=True))
            other = other.changed(kernel=kernel, stride=kernel)
        divisor = (self.divisor or 3) if setting.divisor else None
        named = {name: getattr(setting, name) for name in ("kind", "dtype", "layout", "windows")}
        return other.changed(**named, divisor=divisor)
