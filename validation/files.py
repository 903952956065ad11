"""Writes results so that a failure part-way leaves the earlier ones as they were."""

import csv
import io
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hjb.errors import InputError

Folder = str | os.PathLike[str]


def check_writable(folder: Folder) -> Path:
    """Refuse a folder that cannot take files, before any work is spent, and without making it."""
    folder = Path(folder)
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as fault:
        raise InputError(f"out: cannot write to {folder}: {fault.strerror}. Choose another folder.") from None
    return folder


def write_together(folder: Folder, files: Mapping[str, str | bytes]) -> list[Path]:
    """Write every file under a draft name, and only then move them all into place."""
    folder = check_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {folder / name: folder / f".{name}.{os.getpid()}" for name in files}
    try:
        for draft, content in zip(drafts.values(), files.values(), strict=True):
            draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        return [draft.replace(path) for path, draft in drafts.items()]
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def unused(path: Path, endings: Collection[str] = ("",)) -> Path:
    """`path`, or else the first of `path-2`, `path-3`, … that exists with none of the `endings`."""
    number, free = 1, path
    while any(os.path.lexists(f"{free}{ending}") for ending in endings):
        number += 1
        free = path.with_name(f"{path.name}-{number}")
    return free


def save_beside(folder: Folder, stem: str, contents: Mapping[str, str | bytes]) -> list[Path]:
    """Write `contents`, given by ending, under a stem that replaces no earlier file."""
    stem = unused(Path(folder, stem), contents).name
    return write_together(folder, {stem + ending: content for ending, content in contents.items()})


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Aligned columns of plain text."""
    lines = [[name.replace("_", " ") for name in rows[0]]]
    lines += [
        [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_csv(rows: Iterable[Mapping[str, Any]], columns: Iterable[str]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        return (
            f"'{value}"
            if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
            else value
        )

    text, names = io.StringIO(), list(columns)
    csv.writer(text, lineterminator="\n").writerows(
        [names, *([cell(row[name]) for name in names] for row in rows)]
    )
    return text.getvalue()
