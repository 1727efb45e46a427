"""A text without what is plainly no part of its tensor: comments, prompts and the times of a log."""

import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from poolcli.core.spelling import quote
from poolcli.errors import PoolError

PROMPT = ">>>"  # is all that is left of a line with a prompt
DIRECTIVE = "#"  # is all that is left of a line for C's preprocessor

# These stand in for a value, so they are never taken for a heading or a tag.
PLACEHOLDER = r"(?i:nan?|n/a|inf\w{0,5}(?<!info)(?<!infer)|null|none|nil|true|false|ovf|undefined|missing)\b"

_INVISIBLE = re.compile(r"\x1b\[[\d;]{0,20}[mK]|[\ufeff\u200b]|\x1a\Z")  # terminals' colours, and DOS's end of file
_COMMENT = re.compile(
    r"""(?![-+.\d])(?:  # This passes over values quickly.
      /\*.*?(?:\*/|(?P<unclosed>\Z))
    | ^[ \t]*\#define(?=[ ]+\w+[ ]*\{)  # The values that follow it are kept.
    | ^[ \t]*(?P<directive>\#[ \t]*(?:if|ifdef|ifndef|elif|else|endif|include)\b[^\n]*)
    | (?P<banner>^[ ]*\#{2,}[ ]*$)
    | (?!\#[^\s\da-z\#]{1,12}[/!?]|\#{2,}(?:[ ]*(?:$|[\t,;]|[-+.]?\d)|[ ]\#)|(?<=\t)\#[A-Z]*(?:\t|$))
      (?://|```|\Asep=[,;\t]$|(?<!\S)\#)[^\n]*  # A spreadsheet's #N/A or #### is no comment, nor is 1.#INF.
    )""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_ALTERNATIVE = re.compile(r"#[ \t]*(?:else|elif|if[ (]+0)\b")
_PROMPT = re.compile(
    r"^ {0,8}(?:>>>?|In ?\[\d+\]:|\((?:Pdb|gdb|lldb)\)|i?pdb>|(?:\(\S{1,40}\) )?(?:\w{1,40}@\S{1,200})?\$)"
    r"(?: +(?=[A-Za-z_./~])(?P<command>.*(?:\n {0,8}\.\.\.:? .*)*)| *$)",
    re.MULTILINE,
)
_CLOCK = r"""(?:\d{4}[-/]\d\d[-/]\d\d[ T])? \d\d?(?::\d\d){1,2} (?:\.\d+)? (?:,\d{3}(?=\]|[ ]\S))? Z?"""
_LOG_PREFIX = rf"""^(?:[ ]{{0,8}}(?:
      \[[ ]*{_CLOCK}\]
    | {_CLOCK} (?:[ ]?->|[ ]?[>|,;\t]|[ ]-(?=[ ])|:?(?!\S))
    | (?:\[[ ]*(?:%(uptime)s)\]|(?:t=)?(?:%(uptime)s):|(?:t=)?[\d.]+[ ]?[mu]s)  # the time since booting
      (?=[ ]+(?:[\w<]|-[.\w]|\[[A-Z]))
    | [IDVWE][ ]\(\d+\)(?=[ ])  # the same, from ESP-IDF
    | (?:\[(?!{PLACEHOLDER})[A-Za-z][\w:.-]*[ ]*\]|<[a-z]{{3}}>|INFO|DEBUG)(?=[ ]+[^\s=:])  # a level or a tag
    )){{1,4}}"""
_UPTIME = r"\d+\.\d+|\d+(?:\.\d+)?[ ]?[mu]?s"
_FIRST_INDEX = re.compile(r"^ *(?:\[ *0*[01]\]|0*[01]:) ", re.MULTILINE)
_ELISION = re.compile(r"(?<!<)(?:\.\.\.|\u2026)(?<![A-Za-z]{4}\.\.\.)")  # not that of grad_fn=<...> or of Running...


@dataclass(frozen=True)
class Page:
    """`text` has its lines where `original` has them, so that a message can quote the user's own."""

    name: str
    original: str
    text: str

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def quoted(self, line: int) -> str:
        return f"line {line}, {quote(next(itertools.islice(lines(self.original), line - 1, None)).strip())}"

    def error(self, problem: str, line: int, advice: str) -> PoolError:
        return PoolError(f"{self.name} {problem} on {self.quoted(line)}; {advice}")

    def unaccounted(self, line: int) -> PoolError:
        return self.error(
            "has a number that is no value, shape, index, label or time",
            line,
            "keep only the tensor, as it was printed",
        )


def lines(text: str) -> Iterator[str]:
    """One at a time, since a list of short lines takes many times the text's memory."""
    return (line[0] for line in re.finditer(r"^.*", text, re.MULTILINE))


def blanked(match: re.Match[str]) -> str:
    """What replaces a match so that the later lines keep their numbers."""
    return " " + "\n" * match[0].count("\n")


def opened(data: bytes, name: str) -> Page:
    text = data.decode(json.detect_encoding(data), "replace").replace("\N{MINUS SIGN}", "-")
    for ending in ("\r\r\n", "\r\n", "\n\r", "\r", "\f", "\v", "\x85", "\u2028", "\u2029"):
        text = text.replace(ending, "\n")
    text = _INVISIBLE.sub("", text)
    page = Page(name, text, _without_log_prefixes(_without_prompts(_without_comments(Page(name, text, text)))))
    if found := re.search(r"[\0-\x08\ufffd]", page.text):
        line = page.line_at(found.start())
        raise PoolError(f"{name} is not UTF-8 text on line {line}; save it as such, or name it .bin if it is raw bytes")
    if found := _ELISION.search(page.text):
        raise PoolError(
            f"{name} is elided with ... on line {page.line_at(found.start())}, so values are missing; print it whole, "
            "after numpy.set_printoptions(threshold=sys.maxsize) or torch.set_printoptions(profile='full')"
        )
    return page


def conditional(page: Page, line: int) -> PoolError:
    return page.error("has values that depend on the preprocessor", line, "keep only those that are compiled")


def _without_comments(page: Page) -> str:
    is_c, is_column = "{" in page.text, re.search(r"^ *[-+.\d][^\s,;]* *$", page.text, re.MULTILINE)

    def replacement(comment: re.Match[str]) -> str:
        if comment["unclosed"] is not None:
            raise PoolError(f"{page.name} ends inside a /* comment; copy all of it")
        directive = comment["directive"]
        if not directive or not (is_c or directive[1].isalpha()):  # Outside C, "# if ..." is a comment.
            return comment[0] if comment["banner"] and is_column else blanked(comment)
        if _ALTERNATIVE.match(directive):
            raise conditional(page, page.line_at(comment.start()))
        return DIRECTIVE

    return _COMMENT.sub(replacement, page.text)


def _without_prompts(text: str) -> str:
    """What was typed at a prompt is dropped, unless it printed no numbers: then the tensor is in what was typed."""
    printed = _PROMPT.sub(lambda line: PROMPT + blanked(line), text)
    if re.search(r"\d|\b(?:nan|inf)\b", printed):
        return printed
    return _PROMPT.sub(lambda line: re.sub(r"\n *\.\.\.:?", "\n", line["command"] or ""), text)


def _without_log_prefixes(text: str) -> str:
    """In `[120]` or `120:` a whole number is a time, unless such numbers start from 0 or 1, as indices do."""
    uptime = _UPTIME if _FIRST_INDEX.search(text) else rf"{_UPTIME}|\d+"
    return re.sub(_LOG_PREFIX % {"uptime": uptime}, "", text, flags=re.MULTILINE | re.VERBOSE)
