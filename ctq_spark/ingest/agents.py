"""Telling declared crawlers and health checks from people, by the user agent alone."""

import re
from functools import cache
from urllib.parse import unquote_to_bytes

import crawleruseragents
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.ingest.patterns import search
from ctq_spark.ingest.settings import InputSettings
from ctq_spark.ingest.spans import Spans, rewrite

# Health checks, and the words by which crawlers that are too new for the list declare themselves.
# In an IIS log, the plus before their address cannot be told from a second space.
_UNLISTED = (
    r"(?i:health.?check|kube-probe|GoogleHC|internal dummy connection|Load Balancer Agent|Envoy/HC|Blackbox.Exporter"
    r"|check_http|^Prometheus/|^AlwaysOn$|^Edge Health Probe|Traffic Manager Endpoint Monitor|^Java/"
    r"|bot(?:[/;)-]|$)|crawler|spider|(?:\+|  )https?://)"
)
# A phone's model and build say nothing about who uses it. Nor does an app's name after its built-in browser's.
_LOOKALIKES = (
    r"(?i)\(Linux; (?:U; )?Android [\d.]+; (?:[a-z]{2}[-_][a-z]{2}; )?[^;)/]*(?:Build/[^;)]*)?[;)]"
    r"|cubot|Sogou(?:MobileBrowser|MSE|Search)|ViewSonic|MetaIAB|[^;] (?:Viber|WhatsApp|Sonic)/"
)
_MAX_REMEMBERED = 100_000
_verdicts: dict[bytes, bool] = {}


def agent_texts(agents: Spans, escape: str | None) -> pa.Array:
    """The user agents as the browsers sent them, and empty where there is none."""
    texts = agents.blanked(agents.missing()).to_arrow()
    if escape == "+":
        return pc.replace_substring(texts, "+", " ")
    if escape == "%":
        # Older CloudFront logs escape twice.
        texts = pc.replace_substring(pc.replace_substring(texts, "%2520", " "), "%20", " ")
        return rewrite(texts, pc.match_substring(texts, "%").to_numpy(zero_copy_only=False), unquote_to_bytes)
    return texts


def are_crawlers(agents: pa.Array, settings: InputSettings) -> np.ndarray:
    """Whether each of some distinct agents declares itself to be no person."""
    if len(_verdicts) > _MAX_REMEMBERED:
        _verdicts.clear()
    texts = agents.to_pylist()
    # Arrow compiles the long expression anew on every call, which would outweigh a small file.
    if new := [text for text in texts if text not in _verdicts]:
        disguised = pc.replace_substring_regex(pa.array(new, pa.binary()), _LOOKALIKES, "")
        declared = search(disguised, _listed()) | search(disguised, _UNLISTED)
        _verdicts.update(zip(new, declared.tolist(), strict=True))
    found = np.array([_verdicts[text] for text in texts], bool)
    if settings.crawler_agents:
        found |= _mention(agents, settings.crawler_agents)
    return found & ~_mention(agents, settings.human_agents) if settings.human_agents else found


def _mention(agents: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    return search(agents, "(?i)" + "|".join(map(re.escape, words)))


@cache
def _listed() -> str:
    # RE2 merges the common beginnings of neighbours, which keeps its automaton small enough to be quick. For the
    # same reason the case-blind _UNLISTED is a search of its own.
    return "|".join(sorted(entry["pattern"] for entry in crawleruseragents.CRAWLER_USER_AGENTS_DATA))
