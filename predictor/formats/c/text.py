"""Users' names and values as C, where they stay names and values."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from ...frozen import Value

_KEYWORDS = re.compile(
    r"alignas|alignof|and|asm|auto|bool|break|case|catch|char|class|const|constexpr|continue|default|delete|do|double"
    r"|else|enum|explicit|export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|not"
    r"|operator|or|private|protected|public|register|restrict|return|short|signed|sizeof|static|struct|switch|template"
    r"|this|throw|true|try|typedef|typename|union|unsigned|using|virtual|void|volatile|while|xor|linux|unix|tp_\w*"
)


def identifiers(names: Iterable[str]) -> list[str]:
    """Distinct ones. What C does not allow becomes an underscore."""
    taken: list[str] = []
    for name in names:
        word = re.sub(r"^(?=\d|$)|\W", "_", name, flags=re.ASCII)
        word += "_" * bool(_KEYWORDS.fullmatch(word))
        while word in taken:
            word += "_"
        taken.append(word)
    return taken


def type_of(values: Sequence[Value | None]) -> str:
    """With the space or star that a name follows."""
    if any(isinstance(value, str) for value in values):
        return "const char *"
    if any(isinstance(value, float) for value in values):
        return "double "
    return "int " if all(abs(int(value or 0)) < 2**31 for value in values) else "long long "


def literal(value: Value | None, c_type: str) -> str:
    if value is None or "char" not in c_type:
        return repr(value if isinstance(value, float) else int(value or 0))
    plain = (
        chr(byte) if re.fullmatch(rb"[\w:.,=+-]", bytes([byte])) else f"\\{byte:03o}" for byte in str(value).encode()
    )
    return f'"{"".join(plain)}"'


def array(declaration: str, values: Iterable[object]) -> str:
    text = " ".join(f"{value}," for value in values)
    lines = textwrap.wrap(text, 130, break_on_hyphens=False, break_long_words=False)
    return f"static const {declaration}[] = {{\n" + "\n".join(line.replace(" ", "") for line in lines) + "\n};\n"
