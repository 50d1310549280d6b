"""The reference of the settings, written from the settings themselves."""

import json
from itertools import groupby

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from ctq_spark.config import fields

LONGEST_DEFAULT = 60
INTRODUCTION = """# Settings

Settings come from a TOML file (`--config`), then `--set KEY=VALUE`, then options such as `--output`. In Python they are
the arguments of `Config`, or `Config.load(file)`. An unknown key is an error that names the nearest right one.

```toml
input = ["logs/"]
output = "lake"

[recommend]
top = 10
exclude = ["/checkout*", "/login"]
```
"""


def settings_page() -> str:
    lines = [INTRODUCTION]
    for section, members in groupby(
        fields(), lambda member: member[0].split(".")[0] if "." in member[0] else "General"
    ):
        settings = [(key, _default(field), field.description or "") for key, field in members]
        lines += [f"## {section}", "", "| key | default | meaning |", "|---|---|---|"]
        for key, default, meaning in settings:
            cells = [f"`{key}`", default if len(default) <= LONGEST_DEFAULT else "see below", " ".join(meaning.split())]
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        lines += [f"\n`{key}` is {default}." for key, default, _ in settings if len(default) > LONGEST_DEFAULT]
        lines.append("")
    return "\n".join(lines)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value is None else f"`{json.dumps(to_jsonable_python(value))}`"


if __name__ == "__main__":
    print(settings_page(), end="")
