"""Command lines that a shell continued, or that a terminal or an editor wrapped, made whole again."""

import re
from collections.abc import Iterator

from ..data.source import Source

_COMMAND = re.compile(r"(?:-bench|MIOpenDriver)(?:\.exe)?\"?\s(?:\s*\w+\s)?\s*-")
_CONTINUED = re.compile(r"\\$|\s[\^`]$")  # in sh, cmd and PowerShell
_FLAG = r"--?[a-zA-Z_]\S*"
_VALUE = r"(?!--?[a-zA-Z_])[\w.,+/\"'-]+"
# What a wrapped command can go on with: the rest of a word, perhaps its value, and then flags with their values.
_REST = re.compile(
    rf"\s*(?P<words>(?:{_VALUE}(?:\s+|$)){{0,2}})(?P<flags>(?:{_FLAG}(?:\s+{_VALUE})?(?:\s+|$))*)(-*$|\d?[>|#;&])"
)


def whole_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Each with the number of the line where it starts, less the empty ones and comments."""
    first, whole, is_command = 0, "", False
    for number, line in enumerate([*source.lines, ""], 1):
        if whole.rstrip().endswith(("\\", "^", "`")) and _CONTINUED.search(whole.rstrip()):
            whole = whole.rstrip()[:-1] + (" " if line.startswith("-") else "") + line.removeprefix(">")
        elif is_command and (glue := _glue(source, number, whole, line)) is not None:
            whole += glue + line
        else:
            if whole.strip():
                yield first, whole.strip()
            first, whole = number, "" if line.lstrip().startswith("#") else line
        is_command = ("-bench" in whole or "MIOpenDriver" in whole) and bool(_COMMAND.search(whole))


def _glue(source: Source, number: int, command: str, line: str) -> str | None:
    """What stood between a command and the line that goes on with it, or None if that is another line.

    A terminal breaks anywhere, and a copy loses the spaces at the break.
    """
    if not line.strip() or not (rest := _REST.match(line)) or _COMMAND.search(line):
        return None
    words, last = rest["words"].split(), command.split()[-1]
    is_spaced = command[-1].isspace() or line[0].isspace()
    if last in ("-", "--") or (re.fullmatch("--[a-z]", last) and line[0].isalpha()):
        return ""
    if not words:
        return " " if rest["flags"] else None
    if re.fullmatch(_FLAG, last) and "=" not in last:  # one word is its value, and two start with its other half
        if len(words) == 1:
            return " " if rest["flags"] or re.fullmatch(r"[\d.]+|\w+_r|[NTC]|NCHW|NHWC", words[0]) else None
        return None if is_spaced or not (rest["flags"] or last.startswith("--")) else ""
    if len(words) > 1 or is_spaced:
        return None
    if re.fullmatch(r"\w*_r|r", words[0]) and not last.endswith("_r"):
        return ""
    if last[-1].isdigit() and words[0][0] in "0123456789.":
        if (
            not rest["flags"]
            and re.fullmatch(r"-[a-zA-Z]|--size.|--batch\w*", command.split()[-2])
            and words[0].isdigit()
        ):
            raise source.error(number, f"{words[0]} may be the rest of the {last} above: join the lines, or part them")
        return "" if rest["flags"] else None
    is_whole = last.isdigit() or last.endswith("_r") or "trans" in command.split()[-2]
    return "" if rest["flags"] and not is_whole else None
