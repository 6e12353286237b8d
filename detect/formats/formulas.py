"""Escaping the cells that a spreadsheet would evaluate as formulas (CSV injection)."""

import re

# Leading apostrophes are matched so that escaping is reversible, and whitespace because a
# spreadsheet may trim it.
_FORMULA = re.compile(r"'*[=+\-@\s]")


def escape_formula(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
