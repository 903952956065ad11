"""From a formula as typed to Python's syntax tree. The text is parsed, never run."""

import ast
import keyword
import re
import unicodedata
import warnings
from dataclasses import dataclass

from hjb.errors import InputError

MAX_LENGTH = 20_000

# What a paste from a paper brings along, and `^`, which must take the precedence of `**`.
_SPELLINGS = {
    **dict.fromkeys("−–‐‑", "-"),
    **dict.fromkeys("×·⋅∗", "*"),
    **{"^": "**", "²": "**2", "³": "**3", "≤": "<=", "≥": ">=", "π": "pi", "∞": "inf"},
}
_RESERVED = set(keyword.kwlist) - {"and", "or", "not", "if", "else", "None", "True", "False"}
_KEYWORD_MARK = "_keyword_"
_TOKEN = re.compile(r"[A-Za-z_]\w*|.", re.DOTALL | re.ASCII)
_IMPLIED_PRODUCT = re.compile(r"(?<![\w.])(\d+\.?\d*)\s*(?![eE][-+]?\d)([^\W\d]\w*|\()")


@dataclass(frozen=True)
class Source:
    """A formula's text, and for each byte of what was parsed, the column it came from."""

    field: str
    text: str
    columns: list[int]

    def error(self, offset: int, message: str) -> InputError:
        column = self.columns[min(offset, len(self.columns) - 1)]
        first = max(0, column - 60)
        shown = re.sub(r"\s", " ", self.text[first : column + 40])
        stop = "" if message.endswith((".", "?")) else "."
        pointer = " " * (column - first) + "^"
        return InputError(f"{self.field}, column {column + 1}: {message}{stop}\n    {shown}\n    {pointer}")


def spelling(name: str) -> str:
    """A name as it stands in the syntax tree, so that `lambda` can be a parameter."""
    return _KEYWORD_MARK + name if name in _RESERVED else unicodedata.normalize("NFKC", name)


def as_typed(name: str) -> str:
    return name.removeprefix(_KEYWORD_MARK)


def parse(field: str, text: str) -> tuple[ast.expr, Source]:
    if len(text) > MAX_LENGTH:
        raise InputError(
            f"{field} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. Move numbers to parameters."
        )
    if not text.strip():
        raise InputError(f"{field} is empty. Give a formula or a number.")
    pieces: list[str] = []
    columns: list[int] = []
    for token in _TOKEN.finditer(text.rstrip(), len(text) - len(text.lstrip())):
        word = token.group()
        pieces.append(" " if word.isspace() else _SPELLINGS.get(word) or spelling(word))
        columns += [token.start()] * len(pieces[-1].encode(errors="replace"))
    code, source = "".join(pieces), Source(field, text, columns)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(code, mode="eval").body, source
    except (SyntaxError, ValueError) as fault:
        at, message = (getattr(fault, "offset", None) or 1) - 1, getattr(fault, "msg", str(fault))
        if product := _IMPLIED_PRODUCT.search(code):
            at, message = product.start(), f"a product needs a *. Write {product[1]}*{as_typed(product[2])}"
        raise source.error(len(code[: max(at, 0)].encode(errors="replace")), message) from None
    except (RecursionError, MemoryError):
        raise source.error(0, "the formula nests too deeply. Split it with parameters") from None
