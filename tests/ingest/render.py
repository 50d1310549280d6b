"""Generated requests, written in each format. The property tests and benchmarks/formats.py share these."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from string import Formatter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

HOST = "shop.example.com"
_COMBINED = '{address} - - [{local}] "{method} {url:log} HTTP/1.1" {status} {size} "{referrer:dash,log}" "{agent:log}"'
_IIS_FIELDS = (
    "date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip cs(User-Agent) cs(Referer) sc-status "
    "sc-substatus sc-win32-status time-taken"
)
_CLOUDFRONT_FIELDS = (
    "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs(User-Agent) "
    "cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id x-host-header cs-protocol cs-bytes time-taken "
    "x-forwarded-for ssl-protocol ssl-cipher x-edge-response-result-type cs-protocol-version fle-status "
    "fle-encrypted-fields c-port time-to-first-byte x-edge-detailed-result-type sc-content-type sc-content-len "
    "sc-range-start sc-range-end"
)
_ESCAPES = {
    "log": (("\\", "\\\\"), ('"', '\\"')),
    "csv": (('"', '""'),),
    "plus": ((" ", "+"),),
    "percent": (("%", "%25"), (" ", "%20"), ('"', "%22")),
}


def _json(value):
    """A template of compact JSON. <name> is a string field, and #name# a bare one."""
    text = json.dumps(value, separators=(",", ":")).replace("{", "{{").replace("}", "}}")
    return text.replace("<", "{").replace(">", ":log}").replace('"#', "{").replace('#"', "}")


def _parameter(key, kind, value):
    return {"key": key, "value": {f"{kind}_value": value}}


@dataclass(frozen=True)
class Rendering:
    """A line's template. An export names its visitors, and marks the true page views as events of that type."""

    template: str
    header: str = ""
    settings: dict = field(default_factory=dict)
    exported: bool = False
    has_agent: bool = True
    has_referrer: bool = True


RENDERINGS = {
    "combined": Rendering(_COMBINED),
    "common": Rendering(_COMBINED.partition(' "{referrer')[0], has_agent=False, has_referrer=False),
    "virtual host": Rendering(f"{HOST}:443 {_COMBINED}"),
    "forwarded": Rendering(_COMBINED.replace("{address}", "10.0.0.2") + ' "{address}, 10.0.0.9" 0.004'),
    "custom log_format": Rendering(
        '{iso}|{address}|{status}|{method} {url:log}|"{agent:log}"|"{referrer:dash,log}"',
        settings={
            "log_format": '$time_iso8601|$remote_addr|$status|$request_method $request_uri|"$http_user_agent"|'
            '"$http_referer"'
        },
    ),
    "IIS": Rendering(
        "{date} {clock} 10.0.0.1 {method} {path} {query:dash} 443 - {address} {agent:plus} {referrer:dash} {status} "
        "0 0 31",
        f"#Software: Microsoft Internet Information Services 10.0\n#Fields: {_IIS_FIELDS}\n",
    ),
    "CloudFront": Rendering(
        "{date} {clock} DUB2-C1 {size} {address} {method} d1.cdn.example {path} {status} {referrer:dash} "
        f"{{agent:percent}} {{query:dash}} - Hit {{id}} {HOST} https 310 0.004 - TLSv1.3 TLS_AES_128_GCM_SHA256 Hit "
        "HTTP/2.0 - - {port} 0.004 Hit - {size} - -".replace(" ", "\t"),
        f"#Version: 1.0\n#Fields: {_CLOUDFRONT_FIELDS}\n",
    ),
    "AWS ALB": Rendering(
        "h2 {micro_iso} app/shop/0a1b2c3d4e5f6a7b {address}:{port} 10.0.0.1:8080 0.001 0.020 0.000 {status} {status} "
        f'310 {{size}} "{{method}} https://{HOST}:443{{url:log}} HTTP/2.0" "{{agent:log}}" '
        "ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2 arn:aws:elasticloadbalancing:eu-west-1:000000000000:targetgroup/web/0a0a "
        f'"Root=1-{{id}}" "{HOST}" "-" 0 {{micro_iso}} "forward" "-" "-" "10.0.0.1:8080" "{{status}}" "-" "-"',
        has_referrer=False,
    ),
    "nginx JSON": Rendering(
        _json(
            {"time_iso8601": "<iso>", "remote_addr": "<address>", "remote_user": "", "request_method": "<method>"}
            | {"request_uri": "<url>", "status": "<status>", "body_bytes_sent": "<size>"}
            | {"http_referer": "<referrer>", "http_user_agent": "<agent>", "http_x_forwarded_for": ""}
        )
    ),
    "Caddy JSON": Rendering(
        _json(
            {"level": "info", "ts": "#seconds#", "logger": "http.log.access.log0", "msg": "handled request"}
            | {
                "request": {"remote_ip": "<address>", "remote_port": "<port>", "client_ip": "<address>"}
                | {"proto": "HTTP/2.0", "method": "<method>", "host": HOST, "uri": "<url>"}
                | {"headers": {"User-Agent": ["<agent>"], "Accept": ["*/*"], "Referer": ["<referrer>"]}}
            }
            | {"user_id": "", "duration": 0.004, "size": "#size#", "status": "#status#"}
            | {"resp_headers": {"Server": ["Caddy"]}}
        )
    ),
    "JSON events": Rendering(
        _json(
            {"user_id": "<visitor>", "timestamp": "#micros#", "event": "<event>", "url": "<location>"}
            | {"referrer": "<referrer>"}
        ),
        exported=True,
    ),
    "GA4 JSON": Rendering(
        _json(
            {"event_date": "20240301", "event_timestamp": "<micros>", "event_name": "<event>"}
            | {
                "event_params": [
                    _parameter("ga_session_number", "int", "1"),
                    _parameter("page_title", "string", "A page"),
                    _parameter("page_referrer", "string", "<referrer>"),
                    _parameter("page_location", "string", "<location>"),
                ]
            }
            | {"user_pseudo_id": "<visitor>", "device": {"category": "desktop", "language": "en"}, "platform": "WEB"}
        ),
        exported=True,
    ),
    "Snowplow CSV": Rendering(
        'web,{date} {clock}.300,{event},{id},,{visitor},"{location:csv}","{referrer:csv}","{agent:csv}",{date} {clock}',
        "app_id,collector_tstamp,event,event_id,user_id,domain_userid,page_url,page_referrer,useragent,derived_tstamp\n",
        exported=True,
    ),
    "Snowplow TSV": Rendering(
        "\t".join(
            (
                {0: "web", 1: "web", 3: "{date} {clock}.300", 5: "{event}", 6: "{id}", 15: "{visitor}"}
                | {29: "{location}", 31: "{referrer}", 77: "{agent}", 124: "{date} {clock}"}
            ).get(index, "")
            for index in range(131)
        ),
        exported=True,
    ),
    "CSV": Rendering(
        '{visitor},{iso},{event},"{url:csv}","{referrer:csv}"', "Visitor,Time,Event,Page,Referrer\n", exported=True
    ),
    "TSV": Rendering(
        "{address}\t{seconds}\t{method}\t{url}\t{status}\t{referrer}\t{agent}",
        "ip\ttime\tmethod\turl\tstatus\treferer\tuser_agent\n",
    ),
    "Parquet": Rendering("", exported=True),
    "GA4 Parquet": Rendering("", exported=True),
}


class Fields:
    """The texts that templates name, for requests with the columns of `generate_requests`."""

    def __init__(self, requests):
        self.columns = {name: requests[name].combine_chunks() for name in requests.column_names}

    def _stamp(self, pattern):
        times = self.columns["time"].cast(pa.timestamp("s"), safe=False).dictionary_encode()
        return pc.strftime(times.dictionary, pattern, locale="C").take(times.indices)

    @cached_property
    def texts(self):
        columns = self.columns
        micros = columns["time"].cast(pa.timestamp("us")).cast(pa.int64())
        numbers = pa.array(np.arange(len(micros))).cast(pa.string())
        parts = pc.extract_regex(columns["url"], r"(?P<path>[^?]*)\??(?P<query>.*)")
        stamps = {"local": "%d/%b/%Y:%H:%M:%S +0000", "date": "%Y-%m-%d", "clock": "%H:%M:%S"}
        stamps |= {"iso": "%Y-%m-%dT%H:%M:%S+00:00", "micro_iso": "%Y-%m-%dT%H:%M:%S.000000Z"}
        texts = columns | {name: self._stamp(pattern) for name, pattern in stamps.items()}
        texts |= {"micros": micros, "seconds": pc.divide(micros, 1_000_000)}
        texts |= {"path": parts.field(0), "query": parts.field(1), "port": np.arange(len(micros)) % 60_000 + 1024}
        texts["id"] = _joined("00000000-0000-4000-8000-", pc.utf8_lpad(numbers, 12, "0"))
        texts["event"] = pc.if_else(columns["page"].is_valid(), "page_view", "scroll")
        texts["location"] = _joined(f"https://{HOST}", columns["url"])
        return {name: pa.array(values).cast(pa.string()).fill_null("") for name, values in texts.items()}

    def lines(self, template):
        parts = []
        for literal, name, escapes, _ in Formatter().parse(template + "\n"):
            parts.append(literal)
            if name:
                text = self.texts[name]
                for escape in escapes.split(","):
                    text = pc.if_else(pc.equal(text, ""), "-", text) if escape == "dash" else text
                    for plain, escaped in _ESCAPES.get(escape, ()):
                        text = pc.replace_substring(text, plain, escaped)
                parts.append(text)
        lines = _joined(*parts)
        return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]

    def table(self, nested):
        texts = self.texts
        if not nested:
            flat = {name: texts[name] for name in ("visitor", "event", "url", "referrer")}
            return pa.table(flat | {"time": self.columns["time"]})
        count = len(texts["url"])
        order = np.arange(3 * count).reshape(3, count).T.ravel()
        keys = pa.array(["page_title", "page_referrer", "page_location"]).take(order // count)
        strings = pa.concat_arrays([pa.repeat("A page", count), texts["referrer"], texts["location"]]).take(order)
        values = pa.StructArray.from_arrays([strings, pa.nulls(3 * count, pa.int64())], ["string_value", "int_value"])
        entries = pa.StructArray.from_arrays([keys, values], ["key", "value"])
        return pa.table(
            {
                "event_timestamp": texts["micros"].cast(pa.int64()),
                "event_name": texts["event"],
                "event_params": pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * 3, entries),
                "user_pseudo_id": texts["visitor"],
            }
        )


def _joined(*parts):
    return pc.binary_join_element_wise(*parts, "")


def write(name, fields, path):
    """Write the requests in the format of this name."""
    rendering = RENDERINGS[name]
    if not rendering.template:
        pq.write_table(fields.table(nested=name.startswith("GA4")), path, row_group_size=250_000)
        return
    with path.open("wb") as file:
        file.write(rendering.header.encode())
        file.write(fields.lines(rendering.template))
