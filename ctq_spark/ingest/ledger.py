"""How far earlier ingests got in each source, so that a night reads only what is new.

The ledger only saves work. A view that is read again for any reason is still stored once: see `repeats`.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctq_spark.config import Config
from ctq_spark.ingest.account import Mark
from ctq_spark.ingest.files import InputFile
from ctq_spark.ingest.probe import Probe

if TYPE_CHECKING:
    from ctq_spark.ingest.plan import Plan

LEDGER_COLUMNS = ["ingest_id", "file", "size", "modified", "source", "end", "check", "open", "rules"]


def rules_digest(config: Config) -> str:
    """Changes when a line that was read before could now give another view."""
    rules = config.model_dump(mode="json", include={"input", "pages"}, exclude_defaults=True)
    reading = {
        key: value for key, value in rules.get("input", {}).items() if key != "paths" and "unreadable" not in key
    }
    return hashlib.sha256(json.dumps([reading, rules.get("pages", {})], sort_keys=True).encode()).hexdigest()[:16]


class Ledger:
    def __init__(self, rows: Sequence[dict[str, Any]], rules: str, from_start: bool = False) -> None:
        """`rows` are those of `sources`, oldest first. What was read under other rules counts as unread."""
        # A table is known by its name, and a file by its content. The last reading of each says which rules hold.
        named = [
            (row["file"] if row["size"] is None else row["source"], row) for row in rows if row["source"] is not None
        ]
        in_force = {name: row["rules"] for name, row in named}
        current = [row for name, row in named if row["rules"] == in_force[name] == rules]
        self.rules = rules
        self.outdated: set[str | int] = {name for name, made_under in in_force.items() if made_under != rules}
        self.open_sources = {row["source"] for row in current if row["open"]}
        self._from_start = from_start
        self._files = {(row["file"], row["size"], row["modified"]) for row in current}
        self._contents = {(row["source"], row["size"], row["modified"]) for row in current}
        ended = sorted((row for row in current if row["end"] is not None), key=lambda row: row["end"])
        self._marks = {row["source"]: Mark(row["end"], row["check"]) for row in ended}

    def begun(self, plan: "Plan") -> list[dict[str, Any]]:
        """Rows that say only that some of each origin may be stored, and under which rules."""
        rows = []
        for origin in plan.origins:
            is_file = origin.number in plan.probes
            rules = "mixed" if (origin.source if is_file else origin.name) in self.outdated else self.rules
            known = {"file": origin.name, "source": origin.source, "size": -1 if is_file else None}
            rows.append(dict.fromkeys(LEDGER_COLUMNS) | known | {"open": True, "rules": rules})
        return rows

    def has_file(self, file: InputFile) -> bool:
        return not self._from_start and (file.uri, file.size, str(file.modified)) in self._files

    def has_renamed(self, probe: Probe) -> bool:
        """Rotation changes a file's name, but not its content, size or time."""
        return not self._from_start and (probe.source, probe.file.size, str(probe.file.modified)) in self._contents

    def mark(self, source: int) -> Mark | None:
        return None if self._from_start else self._marks.get(source)

    def end(self, source: int) -> int:
        return self._marks[source].end if source in self._marks else 0
