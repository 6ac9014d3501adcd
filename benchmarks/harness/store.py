"""Raw results: one JSON object a line, found again by its key."""

import json
from pathlib import Path
from typing import Any

Key = dict[str, Any]
Record = dict[str, Any]

RESULTS = Path(__file__).parents[1] / "results"


def identify(key: Key) -> str:
    """Return a string that equal keys share."""
    return json.dumps(key, sort_keys=True)


def _compact(value: Any) -> Any:
    """Keep six digits. JSON has no NaN or infinity: they become null."""
    if isinstance(value, dict):
        return {name: _compact(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_compact(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if abs(value) < float("inf") else None
    return value


def loss_of(stored: float | None) -> float:
    """Read a stored loss. A run that diverged stored null, and ranks last."""
    return float("inf") if stored is None else stored


class Store:
    """An append-only file of results. A later line replaces an earlier one with the same key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._records: dict[str, Record] = {}
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        for number, line in enumerate(lines, start=1):
            try:
                self._remember(json.loads(line))
            except json.JSONDecodeError as error:
                raise ValueError(
                    f"Line {number} of {path} is not JSON. Delete it, and its run will be repeated."
                ) from error

    def _remember(self, record: Record) -> None:
        identity = identify(record["key"])
        self._records.pop(identity, None)  # Keeps the records in order of age.
        self._records[identity] = record

    def add(self, key: Key, result: Record) -> None:
        """Write a result to the file at once."""
        record = {"key": key, **_compact(result)}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record, separators=(",", ":")) + "\n")
        self._remember(record)

    def get(self, key: Key) -> Record | None:
        """Return the result with exactly this key."""
        return self._records.get(identify(key))

    def find(self, **fields: Any) -> list[Record]:
        """Return the results whose keys have these fields, oldest first."""
        return [r for r in self._records.values() if fields.items() <= r["key"].items()]
