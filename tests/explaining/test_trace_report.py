"""How a report tells which cells reached each wrong element."""

import numpy as np

import poolcli
from poolcli import Pool


def test_the_trace_names_the_cells_and_draws_them():
    x = np.float32(2) ** np.arange(16, dtype=np.float32).reshape(1, 4, 4) * np.float32(1.1)
    y = x.reshape(1, 2, 2, 2, 2).mean(axis=(2, 4))
    y[0, 0, 0] = x[0, 1:3, 0:2].mean()
    report = poolcli.check(x, Pool("avg", 2, dialect="torch"), y=y)
    (element,) = report.as_json()["trace"]
    assert element["at"] == (0, 0, 0)
    assert element["expected_from"] == [(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1)]
    assert element["came_from"] == [(0, 1, 0), (0, 1, 1), (0, 2, 0), (0, 2, 1)]
    assert str(report).splitlines()[-5:] == [
        "  y[0, 0, 0] came from x[0, 1..2, 0..1], not from x[0, 0..1, 0..1]",
        "    expected  yours",
        "    ##        ..",
        "    ##        ##",
        "    ..        ##",
    ]


def test_a_maximum_an_index_and_a_gradient_name_their_sources():
    x, op = np.float32([[1.5, 4.25, 2.75, 3.125]]), Pool("max", 2, dims=1, dialect="torch")
    report = poolcli.check(
        x,
        op,
        y=np.float32([[4.25, 1.5]]),
        indices=[[1, 2]],
        dy=np.float32([[0.3, 0.7]]),
        dx=np.float32([[0, 0.3, 0.7, 0]]),
    )
    assert [(each.tensor, each.at, each.expected_from, each.came_from) for each in report.trace] == [
        ("y", (0, 1), [(0, 3)], [(0, 0)]),
        ("indices", (0, 1), [(0, 3)], [(0, 2)]),
        ("dx", (0, 2), [], [(0, 1)]),
        ("dx", (0, 3), [(0, 1)], []),
    ]
