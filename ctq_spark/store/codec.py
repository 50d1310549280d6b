"""Models as rows of plain bytes: `.npy` for numpy arrays, Arrow IPC for Arrow arrays, and JSON for the rest."""

import dataclasses
import importlib
import io
import json
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from ctq_spark.blocks import pack, unpack
from ctq_spark.errors import UserError

PART_BYTES = 8 << 20
OUTLINE = ""


def encode(model: Any) -> pa.Table:
    """Rows of (name, part, data). The row with the empty name outlines the model; the others hold its arrays."""
    blobs: dict[str, bytes | memoryview] = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            buffer = io.BytesIO()
            np.save(buffer, value, allow_pickle=False)
            blobs[name] = buffer.getbuffer()
            return {"numpy": name}
        if isinstance(value, pa.Array):
            blobs[name] = pack(pa.table({"values": value}))
            return {"arrow": name}
        if isinstance(value, dict):
            return {"dict": [[outline(key, name), outline(item, f"{name}[{key!r}]")] for key, item in value.items()]}
        if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
            fields = {field: outline(getattr(value, field), f"{name}.{field}") for field in names}
            return {"class": f"{type(value).__module__}:{type(value).__name__}", "fields": fields}
        if isinstance(value, tuple):
            return [outline(item, f"{name}[{place}]") for place, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    blobs[OUTLINE] = json.dumps(outline(model, "model")).encode()
    return pa.concat_tables(_parts(name, blob) for name, blob in blobs.items())


def _parts(name: str, blob: bytes | memoryview) -> pa.Table:
    edges = np.append(np.arange(0, len(blob), PART_BYTES), len(blob)).astype(np.int32)
    data = pa.Array.from_buffers(pa.binary(), len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(blob)])
    return pa.table({"name": [name] * len(data), "part": np.arange(len(data), dtype=np.int32), "data": data})


def decode(rows: pa.Table) -> Any:
    """The model that `encode` was given, from its rows in any order."""
    parts: dict[str, dict[int, pa.Buffer]] = defaultdict(dict)
    for name, part, data in zip(rows["name"].to_pylist(), rows["part"].to_pylist(), rows["data"], strict=True):
        parts[name][part] = data.as_buffer()

    def blob(name: str) -> bytes:
        return b"".join(parts[name][part] for part in range(len(parts[name])))

    def build(node: Any) -> Any:
        match node:
            case {"numpy": name}:
                return np.load(io.BytesIO(blob(name)), allow_pickle=False)
            case {"arrow": name}:
                return unpack(blob(name))["values"].combine_chunks()
            case {"dict": items}:
                return {build(key): build(item) for key, item in items}
            case {"class": name, "fields": fields}:
                return _record_class(name)(**{field: build(item) for field, item in fields.items()})
            case list():
                return tuple(build(item) for item in node)
        return node

    return build(json.loads(blob(OUTLINE)))


def _record_class(name: str) -> type:
    """Only the numeric records of this package can be named, so that a table cannot make a reader run other code."""
    module, _, attribute = name.partition(":")
    if module.startswith(("ctq_spark.core.", "ctq_spark.predictors.", "ctq_spark.report.")):
        found = getattr(importlib.import_module(module), attribute, None)
        is_record = dataclasses.is_dataclass(found) or hasattr(found, "_fields")
        if isinstance(found, type) and is_record and found.__module__ == module:
            return found
    raise UserError(f"The models table names {name}, which this version does not have. Train again.")
