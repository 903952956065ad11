"""`hjb problems`."""

import json
from typing import Annotated, Any

import typer

from hjb.catalogue import CATALOGUE
from hjb.cli.common import AsJson, Settings, finish, parse_settings
from hjb.errors import InputError, suggest
from hjb.loading import load_definition, load_problem


def problems(
    name: Annotated[
        str | None, typer.Argument(help="Print this problem as a TOML file to start from.")
    ] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """List the catalogue, or print one problem as TOML."""
    if name is None:
        rows = [
            {"name": key, "dim": entry()["dim"], "about": entry.__doc__} for key, entry in CATALOGUE.items()
        ]
        lines = ["{name:<23}{dim:>4}  {about}".format(**row) for row in rows]
        return finish(as_json, {"problems": rows}, "\n".join([f"{'name':<23}{'dim':>4}", *lines]))
    if name not in CATALOGUE:
        raise InputError(f"{name} is not in the catalogue. {suggest(name, CATALOGUE)}")
    changes = parse_settings(settings)
    load_problem(name, **changes)  # refuses settings that make no problem
    definition = load_definition(name, **changes)
    lines = [f"# {CATALOGUE[name].__doc__}"]
    lines += [
        f"{key} = {_toml(value)}" for key, value in definition.items() if key not in ("name", "parameters")
    ]
    if definition["parameters"]:
        lines += [
            "",
            "[parameters]",
            *(f"{key} = {_toml(value)}" for key, value in definition["parameters"].items()),
        ]
    return finish(as_json, definition, "\n".join(lines))


def _toml(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list):
        return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)
    if isinstance(value[0], list):
        return "[\n" + "".join(f"    {_toml(row)},\n" for row in value) + "]"
    return f"[{', '.join(map(_toml, value))}]"
