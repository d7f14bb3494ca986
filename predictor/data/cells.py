"""Numbers and truth values, as tables have them."""

import re
from typing import Any

import pandas as pd

from ..errors import InputError

# A failure is named before any number but a code or an index: "CUDA error 700", "700: Error", "cuda:0 out of memory".
# After a number, as in "14.2 (error 0.1)", the same words may be a remark on a real time. #DIV/0! is a spreadsheet's.
FAILURE = (
    r"#[a-z]|(?:\d+:)?(?:\D|[a-z_\[]\d+|[a-z]:\d+\s|(?:gpu|device|rank) \d+)*?"
    r"(?:error|exception|fail|\boom\b|out.?of.?(?:memory|resource)|exceed|timed?.?out|crash|killed|abort|invalid"
    r"|illegal|skip|\b(?:seg)?fault|fatal|assert|\bexit|signal|unsupported|mismatch|\bnot\b|cannot|\btoo\b|\bn/a\b)"
)
_SPACES_IN_A_NUMBER = "[ \u00a0\u202f'\u2019]"


def without_thousands_marks(columns: list[pd.Series], decimals: bool) -> list[pd.Series]:
    """4.000 may be 4 or 4000. So a point or a comma goes only where some cell shows that it parts thousands."""
    for mark in (",", r"\.", _SPACES_IN_A_NUMBER):
        grouped = rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"
        fraction = {",": r"\.\d+", r"\.": r",\d+"}.get(mark, r"[.,]\d+")
        proof = rf"{grouped}(?:{fraction}|{mark}\d{{3}})"
        if mark == _SPACES_IN_A_NUMBER:
            proof = rf"{grouped}(?:{fraction})?"
        elif not decimals:
            proof += rf"|[1-9]\d{{0,2}}{mark}(?:[1-9]\d\d|\d[1-9]\d|\d\d[1-9])"
        if any(cells.drop_duplicates().str.fullmatch(proof, na=False).any() for cells in columns):
            columns = [
                cells.mask(
                    cells.str.fullmatch(rf"{grouped}(?:{fraction})?", na=False), cells.str.replace(mark, "", regex=True)
                )
                for cells in columns
            ]
    return columns


def integer(name: str, cell: Any) -> int:
    text = str(cell).strip(" ()[]")  # a tuple that no quotes held together leaves its brackets
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(f"{name} is {text!r}, which is ambiguous: write whole numbers without separators")
    try:
        if (number := float(re.sub(r",(0+)$", r".\1", text))).is_integer():
            return int(number)
    except ValueError:
        pass
    raise InputError(f"{name} must be a whole number, not {str(cell).strip()!r}")


def sizes_in(cell: Any) -> list[str]:
    """Of `3x3`, `(3, 3)` or `torch.Size([3, 3])`. Any other text is one size, and a bad one."""
    text = str(cell).strip().removeprefix("torch.Size").strip("()[], ")
    return re.split(r"\s*[,xX\u00d7*]\s*|\s+", text) if re.fullmatch(r"[\d,xX\u00d7*\s]+", text) else [str(cell)]


def boolean(name: str, cell: Any) -> bool:
    text = str(cell).strip().lower()
    if text in ("true", "t", "yes", "y", "1", "1.0"):
        return True
    if text in ("false", "f", "no", "n", "0", "0.0"):
        return False
    raise InputError(f"{name} must be true or false, not {cell!r}")
