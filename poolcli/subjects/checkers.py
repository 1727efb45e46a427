"""Recognises what sanitizers, valgrind and Oclgrind print when they find a fault.

They often let the program go on and end well, so their text is the only sign.
"""

import re
from dataclasses import dataclass

from poolcli.subjects.subject import Answer, crashed


@dataclass(frozen=True)
class _Checker:
    name: str
    words: tuple[str, ...]  # Each report has one of these, which are quicker to look for than a pattern.
    start: re.Pattern[str]  # It matches the start of a report, and its group `what` says what is wrong.
    place: re.Pattern[str]  # Its first match in a report names the code that is at fault.
    place_tells_fault: bool = False  # The place is one expression, so the words, which quote values, are not needed.


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.MULTILINE)


_NOT_THE_CHECKERS_FRAME = r"(?!.*(?:sanitizer|interceptor|vg_?replace|vgpreload|operator new|\b(?:[mc]|re)alloc\b))"
_CHECKERS = (
    _Checker(
        "UndefinedBehaviorSanitizer",
        (": runtime error: ",),
        _pattern(r"^.*?(?::\d+|<unknown>): runtime error: (?P<what>.+)"),
        _pattern(r"(\S+): runtime error: "),
        place_tells_fault=True,
    ),
    _Checker(
        "a sanitizer",
        ("Sanitizer: ",),
        _pattern(r"(?:ERROR|WARNING): (?P<what>\w+Sanitizer: .+?)(?: on | \(|:|$)"),
        _pattern(rf"^ +#\d+ {_NOT_THE_CHECKERS_FRAME}(?:0x\w+ +)?(?:in )?(\S+)"),
    ),
    _Checker(
        "valgrind",
        ("== ",),
        # Memory that is only possibly lost is usually a thread's, and a signal is told by the exit status.
        _pattern(
            r"^==\d+== +(?!Process terminating|.*(?:possibly lost|still reachable))"
            r"(?P<what>definitely lost: [1-9].*|\S.*(?=\n==\d+== +at 0x))"
        ),
        _pattern(rf"^==\d+== +(?:at|by) 0x\w+: {_NOT_THE_CHECKERS_FRAME}(\S+)"),
    ),
    _Checker(
        "Oclgrind",
        ("\tKernel: ", "Oclgrind", "OCLGRIND"),
        _pattern(r"^(?P<what>\S.*(?=\n\tKernel: )|Oclgrind - OpenCL runtime error.*|OCLGRIND FATAL ERROR.*)"),
        _pattern(r"^\tKernel: +(\S+)"),
    ),
)
_NUMBERS = re.compile(r"\(.*?\)|0x\w+|\d[\d,]*")


def report_start(output: str) -> int | None:
    """Where the first report in a program's output starts."""
    suspects = (checker for checker in _CHECKERS if any(word in output for word in checker.words))
    return min((match.start() for checker in suspects if (match := checker.start.search(output))), default=None)


def reported(function: str, report: str) -> Answer:
    """The crash that a report stands for. The text begins at a `report_start`."""
    matches = [(match, checker) for checker in _CHECKERS if (match := checker.start.search(report))]
    match, checker = min(matches, key=lambda pair: pair[0].start())
    place = found[1] if (found := checker.place.search(report)) else ""
    kind = "" if checker.place_tells_fault else " ".join(_NUMBERS.sub("", match["what"]).split())
    return crashed(f"{function} was reported by {checker.name}: {match['what']}", (checker.name, kind, place), report)
