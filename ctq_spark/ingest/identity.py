"""The visitor of each row."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.ingest.account import ADDRESS_BUCKETS
from ctq_spark.ingest.formats.base import Format
from ctq_spark.ingest.patterns import search
from ctq_spark.ingest.records import PLACEHOLDERS, Aligned, Records
from ctq_spark.ingest.settings import InputSettings
from ctq_spark.ingest.spans import Spans, combinations, rewrite
from ctq_spark.ingest.urls import nulls
from ctq_spark.ingest.visitors import ID_BYTES, client_address, keyed_hashes

_PLAIN_ADDRESS = r"^[a-z0-9][a-z0-9.-]*$"
_NONE = pa.scalar(None, pa.binary())


def identify(records: Records, agents: Aligned | None, source: Format, settings: InputSettings, key: bytes) -> pa.Array:
    """Binary ids, null where there is none: the source's own or the named cookie, or else a keyed hash."""
    own = _present(records["visitor"].to_arrow()) if "visitor" in records else pa.nulls(len(records), pa.binary())
    if source.exported:
        return own
    if settings.visitor and "cookie" in records:
        own = pc.coalesce(own, _cookie(records["cookie"], settings.visitor))
    lacking = nulls(own)
    views = lacking & ~records.counted[records.rows]
    if settings.visitor:
        records.account.without_cookie += int(views.sum())
    if not lacking.any():
        return own

    # Rows that agree in every part are one visitor, so each combination is hashed once.
    rows = records.rows[lacking]
    parts = {
        name: records.columns[name][rows] for name in ("address", "socket", "forwarded", "user") if name in records
    }
    if "socket" in parts:
        # An IPv6 address has no brackets here, so the port is whatever follows the last colon.
        sockets = parts.pop("socket")
        parts["address"] = Spans(sockets.data, sockets.starts, sockets.from_last(b":").starts)
    parts = {name: part for name, part in parts.items() if not part.missing().all()}
    browsers = agents.codes[rows] if agents else np.zeros(len(rows), np.int32)
    combination, first = combinations([browsers, *(part.distinct()[0] for part in parts.values())])
    texts = {name: part[first].to_arrow() for name, part in parts.items()}
    addresses = _addresses(texts.get("address"), texts.get("forwarded"), len(first), settings)
    agent = agents.values.take(browsers[first]) if agents is not None else b""
    messages = pc.binary_join_element_wise(b"client", addresses, agent, b"\n")
    anonymous = addresses.is_valid()
    if "user" in texts:
        # A name may hold spaces, so it takes in any further field beside it. A dash there shows that it is none.
        users = _present(pc.if_else(search(texts["user"], "^- | -$"), _NONE, texts["user"]))
        messages = pc.coalesce(pc.binary_join_element_wise(b"user", users, b"\n"), messages)
        anonymous = pc.and_(anonymous, users.is_null())

    counted = combination[views[lacking] & anonymous.to_numpy(zero_copy_only=False)[combination]]
    buckets = np.bincount(Spans.of(addresses).hashes()[counted] % ADDRESS_BUCKETS)
    records.account.addresses += Counter(dict(enumerate(buckets.tolist())))
    hashes = pa.py_buffer(keyed_hashes(key, messages.fill_null(b"").to_pylist()))
    ids = pa.Array.from_buffers(pa.binary(2 * ID_BYTES), len(first), [None, hashes]).cast(pa.binary())
    ids = pc.if_else(messages.is_valid(), ids, _NONE).take(combination)
    return ids if lacking.all() else pc.replace_with_mask(own, pa.array(lacking), ids)


def _present(ids: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(ids, PLACEHOLDERS), _NONE, ids)


def _cookie(headers: Spans, name: str) -> pa.Array:
    codes, distinct = headers.distinct()
    # IIS and CloudFront write the space after a semicolon as + and %20.
    pattern = rf'(?:^|;(?:\s|\+|%20|%2520)*){re.escape(name)}="?(?P<value>[^;"]*)'
    return _present(pc.struct_field(pc.extract_regex(distinct.to_arrow(), pattern), 0)).take(codes)


def _addresses(peers: pa.Array | None, forwarded: pa.Array | None, count: int, settings: InputSettings) -> pa.Array:
    """Each client's address, or null."""
    trusted = settings.trusted_proxies
    chains = peers if peers is not None else pa.repeat(b"-", count)
    if forwarded is not None:
        chains = pc.coalesce(pc.binary_join_element_wise(chains, _present(forwarded), b"\n"), chains)

    def client(chain: bytes) -> bytes:
        peer, _, hops = chain.partition(b"\n")
        return client_address(peer, hops, trusted)

    if trusted is None and forwarded is not None:
        first = Spans.of(forwarded).cut(b",")[0].to_arrow()
        chains = pc.if_else(search(first, r"^(?:\d{1,3}\.){3}\d{1,3}$"), first, chains)
    return _present(rewrite(chains, ~search(chains, _PLAIN_ADDRESS), client))
