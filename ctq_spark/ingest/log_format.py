"""A server's `LogFormat` or `log_format` string, compiled to the layout that the splitter follows."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

# How a field ends. TOKEN: at the first byte of its closing text. LIST: the same, but not after a comma.
# TEXT: where its whole closing text occurs. PATH: before a slash. LITERAL: at once.
# NEXT is the next space-separated value, quoted or not, and QUOTED the next quoted one. A line may lack these two.
TOKEN, LIST, TEXT, PATH, LITERAL, NEXT, QUOTED = range(7)


@dataclass(frozen=True)
class Field:
    """One value of a line, and the literal text that follows it."""

    column: str | None
    kind: int = TOKEN
    closing: str = ""
    spaces: int = 0
    """Spaces that belong to the value, as in a time with an offset."""


@dataclass(frozen=True)
class Layout:
    """The fields of a line, in order. Whatever follows the last is ignored."""

    fields: tuple[Field, ...]
    time_pattern: str | None = None


_PLACEHOLDER = re.compile(r"\$\{(\w+)\}|\$(\w+)|%[<>]?!?[\d,]*[<>]?(?:\{([^}]*)\})?(\^t[io]|[A-Za-z%])")
_NGINX = {
    "remote_addr": "address", "remote_user": "user", "remote_port": "client_port", "request": "request",
    "time_local": "time", "time_iso8601": "time", "msec": "time", "status": "status", "request_method": "method",
    "request_uri": "page", "uri": "path", "document_uri": "path", "args": "query", "query_string": "query",
    "is_args": "query", "host": "host", "server_name": "server", "server_port": "port", "scheme": "scheme",
    "sent_http_content_type": "content_type", "upstream_http_content_type": "content_type",
    "proxy_protocol_addr": "forwarded", "proxy_add_x_forwarded_for": "forwarded",
}  # fmt: skip
_APACHE = {
    "h": "address", "a": "address", "u": "user", "r": "request", "s": "status", "m": "method", "U": "path",
    "q": "query", "v": "server", "V": "host", "p": "port", "t": "time",
}  # fmt: skip
_HEADERS = {
    "referer": "referrer", "referrer": "referrer", "user_agent": "agent", "host": "host", "cookie": "cookie",
    "x_forwarded_for": "forwarded", "x_real_ip": "forwarded", "cf_connecting_ip": "forwarded",
    "true_client_ip": "forwarded", "purpose": "purpose", "sec_purpose": "purpose", "x_moz": "purpose",
    "x_purpose": "purpose", "x_forwarded_proto": "scheme",
}  # fmt: skip
_STRFTIME = {
    "Y": "yyyy", "y": "yy", "m": "MM", "b": "MMM", "h": "MMM", "B": "MMM", "d": "dd", "e": "d", "H": "HH", "I": "hh",
    "M": "mm", "S": "ss", "p": "a", "z": "Z", "Z": "Z", "a": "E", "A": "E", "F": "yyyy-MM-dd", "T": "HH:mm:ss",
    "R": "HH:mm", "D": "MM/dd/yy", "j": "D",
}  # fmt: skip
_COMMON = '%h %l %u %t "%r" %s %b'
_TOMCAT_NAMES = {"common": _COMMON, "combined": _COMMON + ' "%{Referer}i" "%{User-Agent}i"'}
_FREE_TEXT = {"user", "agent", "cookie", "content_type"}
# Marks the column of a cookie, header or variable that is read only if input.visitor names it.
NAMED = "named:"


@lru_cache(16)
def compile_log_format(text: str) -> Layout:
    """The layout of an Apache, Tomcat or nginx format, alone or within its directive. Raises ValueError."""
    template = _template(text)
    fields, at = [Field(None, TOKEN)], 0
    patterns: list[str] = []
    for found in _PLACEHOLDER.finditer(template):
        closing = fields[-1].closing + template[at : found.start()]
        at = found.end()
        if found[4] == "%":
            fields[-1] = replace(fields[-1], closing=closing + "%")
            continue
        column, last = _column(found), fields[-1]
        bracketed = found[4] == "t" and found[3] is None
        pattern = _time_pattern(found[3]) if found[4] == "t" and found[3] else None
        if pattern and patterns and last.column == "time":
            patterns.append(_quoted(closing) + pattern)
            fields[-1] = replace(last, closing="", spaces="".join(patterns).count(" "))
        elif (last.column, closing, column) == ("address", ":", "client_port"):
            fields[-1] = Field("socket")
        elif last.column in ("path", "query") and column == "query" and closing in ("", "?"):
            fields[-1] = Field("page" if last.column == "path" else "query")
        elif last.column == "page" and column == "query" and not closing:
            continue
        else:
            fields[-1] = replace(last, closing=closing + "[" * bracketed)
            if column == "time" and any(field.column == "time" for field in fields):
                column = None
            elif pattern:
                patterns.append(pattern)
            spaces = pattern.count(" ") if pattern else int(bracketed or "time_local" in found[0])
            fields.append(Field(column, TOKEN, "]" * bracketed, spaces))
    fields[-1] = replace(fields[-1], closing=fields[-1].closing + template[at:])
    return Layout(_finished(fields), "".join(patterns) or None)


def _template(text: str) -> str:
    text = text.strip()
    if directive := re.fullmatch(
        r'(?:LogFormat\s+|CustomLog\s+\S+\s+|pattern=)"(.*)"(?:\s+\S+)?', text, re.DOTALL | re.I
    ):
        text = re.sub(r"\\\n\s*", "", directive[1])
    elif text.startswith(("log_format", "'")):
        text = "".join(part[1:-1] for part in re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", text))
    text = _TOMCAT_NAMES.get(text, text)
    return text.replace('\\"', '"').replace("&quot;", '"').replace("\\t", "\t").removesuffix("\\n")


def _column(found: re.Match[str]) -> str | None:
    if variable := found[1] or found[2]:
        header = _HEADERS.get(variable.removeprefix("http_")) if variable.startswith("http_") else None
        return _NGINX.get(variable) or header or NAMED + variable.removeprefix("cookie_")
    argument, letter = found[3] or "", found[4]
    name = argument.lower().replace("-", "_")
    if letter == "i" and name in _HEADERS:
        return _HEADERS[name]
    if letter in ("i", "o", "C", "c", "e", "n") and argument:
        return "content_type" if (letter, name) == ("o", "content_type") else NAMED + argument
    if (letter, name) == ("p", "remote"):
        return "client_port"
    if letter == "a" and name in ("c", "peer"):
        return "peer"
    if letter == "s" and not argument and ">" not in found[0]:
        return "first_status"
    return None if letter in ("r", "s") and argument else _APACHE.get(letter)


def _time_pattern(argument: str) -> str | None:
    """The Spark pattern for `%{...}t`: strftime in Apache, and already such a pattern in Tomcat."""
    argument = argument.removeprefix("begin:").removeprefix("end:")
    if argument in ("sec", "msec", "usec", "%s"):
        return None
    if argument.endswith("_frac"):
        return "S"
    if "%" not in argument:
        return argument
    parts = re.split("%(.)", argument)
    if unknown := set(parts[1::2]) - set(_STRFTIME):
        raise ValueError(f"the time code %{min(unknown)} is not supported; write %t there and set input.time_format")
    return "".join(_STRFTIME[part] if index % 2 else _quoted(part) for index, part in enumerate(parts))


def _quoted(text: str) -> str:
    return re.sub(r"[A-Za-z\[\]]+", r"'\g<0>'", text)


def _finished(fields: list[Field]) -> tuple[Field, ...]:
    """Give each field its way of ending, and keep the best source of each column. The first field is empty."""
    columns = {field.column for field in fields}
    renamed = {
        "path": None if columns & {"page", "request"} else "page",
        "query": None if columns & {"page", "request"} else "query",
        "server": None if "host" in columns else "host",
        "peer": None if columns & {"address", "socket"} else "address",
        "first_status": None if "status" in columns else "status",
        "client_port": None,
    }
    if "time" not in columns or not columns & {"request", "page", "path"}:
        raise ValueError("the log format needs a time (%t, $time_local) and a request (%r, $request) or URL")
    if not any(
        column in ("address", "peer", "socket", "forwarded", "user", "cookie") or NAMED in (column or "")
        for column in columns
    ):
        raise ValueError("the log format needs a client (%h, $remote_addr), a user or a cookie")
    finished = [Field(None, LITERAL, fields[0].closing)] if fields[0].closing else []
    for field, following in zip(fields[1:], [*fields[2:], None], strict=True):
        kind, spaces = LIST, field.spaces
        if following and not field.closing:
            if following.column not in ("page", "path"):
                raise ValueError("two fields of the log format touch, so they cannot be told apart")
            kind = PATH
        elif field.column == "request":
            spaces = 2
        elif field.column in _FREE_TEXT:
            kind = TEXT
        finished.append(Field(renamed.get(field.column or "", field.column), kind, field.closing, spaces))
    return tuple(finished)
