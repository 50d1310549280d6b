"""Settings that say how the input is read and what counts as a page."""

import codecs
import ipaddress
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from ctq_spark.ingest.log_format import compile_log_format
from ctq_spark.ingest.patterns import check_patterns
from ctq_spark.ingest.time_patterns import compile_pattern, fixed_offset, names_month
from ctq_spark.section import Section

Column = Literal[
    "referrer", "host", "address", "forwarded", "user", "agent", "cookie", "method", "status", "request", "query",
    "content_type", "purpose", "event", "event_id", "date",
]  # fmt: skip


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


class InputSettings(Section):
    """Where the input is, how it is laid out, and which of its lines are people's page views."""

    paths: tuple[str, ...] = ()
    """Files, folders, globs, URIs or tables to read."""
    visitor: str | None = Field(None, min_length=1)
    """The column that holds the visitor's id or, in a server log, the name of a logged cookie."""
    time: str | None = Field(None, min_length=1)
    """The column that holds the time. Nested fields are written `parent.child`."""
    page: str | None = Field(None, min_length=1)
    """The column that holds the URL or item id."""
    columns: dict[Column, str] = Field(default={})
    """Other columns with unusual names, such as `{referrer = "came_from"}`. An empty name ignores that column."""
    time_format: str | None = None
    """A Spark datetime pattern, such as `dd.MM.yyyy HH:mm:ss`, for times that are not recognised or are ambiguous."""
    timezone: str = "UTC"
    """The zone of times that carry no offset: a name such as `Europe/Berlin`, or an offset such as `-04:00`."""
    month: str | None = Field(None, pattern=r"^\d{4}-(0[1-9]|1[0-2])$")
    """The year and month, as `1995-08`, for a `time_format` that lacks them."""
    log_format: str | None = None
    """The server's `LogFormat`, `log_format` or Tomcat `pattern`, for a layout that is not recognised."""
    encoding: str = "utf-8"
    """The encoding of text files, such as `cp1252`."""
    trusted_proxies: tuple[str, ...] | None = None
    """Addresses or networks whose forwarded addresses are believed. Unset believes all, and an empty list none."""
    methods: tuple[str, ...] = ("GET",)
    """Request methods that can be page views."""
    statuses: tuple[int, ...] = (200, 201, 202, 203, 204, 205, 207, 208, 226, 304)
    """Response statuses that can be page views."""
    page_events: tuple[str, ...] = _words("page_view page_viewed viewed_page page pv view")
    """Event types that are page views, whatever their case and punctuation."""
    drop_crawlers: bool = True
    """Leave out declared crawlers and health checks."""
    crawler_agents: tuple[str, ...] = ()
    """Text that marks a user agent as a crawler, beside the built-in list."""
    human_agents: tuple[str, ...] = ()
    """Text that marks a user agent as a person's, though the list calls it a crawler."""
    drop_prefetches: bool = True
    """Leave out requests that the log marks as a prefetch."""
    max_future_hours: float = Field(24, ge=0, le=1e6)
    """A line dated further ahead of the clock than this is unreadable."""
    max_line_bytes: int = Field(262_144, ge=1024, le=4_194_304)
    """A longer line is unreadable."""
    max_unreadable_lines: int = Field(20, ge=0)
    """A file stops the run when its unreadable lines exceed both this number and `max_unreadable_share`."""
    max_unreadable_share: float = Field(0.05, ge=0, le=1)
    """The share of a file's lines that may be unreadable."""

    @field_validator("time_format")
    @classmethod
    def _check_time_format(cls, pattern: str | None) -> str | None:
        if pattern is not None:
            compile_pattern(pattern)
        return pattern

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, zone: str) -> str:
        fixed_offset(zone)
        return zone

    @field_validator("log_format")
    @classmethod
    def _check_log_format(cls, text: str | None) -> str | None:
        if text is not None:
            compile_log_format(text)
        return text

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is no text encoding; use a name such as utf-8 or cp1252") from None
        return codecs.lookup(name).name

    @field_validator("trusted_proxies")
    @classmethod
    def _check_proxies(cls, networks: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for network in networks or ():
            ipaddress.ip_network(network, strict=False)
        return networks

    @model_validator(mode="after")
    def _check_month(self) -> Self:
        if self.time_format and not self.month and not names_month(self.time_format):
            raise ValueError("input.time_format has no year or no month; give them in input.month, as 1995-08")
        return self


class PageSettings(Section):
    """Which URLs are pages, and which of them are the same page."""

    include: tuple[str, ...] = ()
    """If given, only pages that match one of these are kept. `*` is any text, and `re:` starts a regular expression."""
    exclude: tuple[str, ...] = ()
    """Pages that match one of these are left out, such as `/admin/*` or `//staging.example.com/*`."""
    keep_parameters: tuple[str, ...] | None = None
    """If set, only these query parameters tell pages apart. An empty list drops every query."""
    drop_parameters: tuple[str, ...] = ()
    """Query parameters to drop, beside the tracking and secret ones. `*` is any text."""
    tracking_parameters: tuple[str, ...] = _words(
        "utm_* gclid gclsrc dclid gbraid wbraid gad_* srsltid _ga _gl _gac fbclid fb_action_* msclkid yclid ysclid "
        "twclid ttclid li_fat_id igshid igsh epik rdt_cid sccid irclickid cjevent awc mc_cid mc_eid _hsenc _hsmi "
        "__hs* hsa_* hsctatracking mkt_tok vero_* oly_* _kx _ke pk_* mtm_* piwik_* matomo_* s_kwcid ef_id _sp "
        "_openstat wt.* _branch_match_id __cf_chl_* mibextid _bhlid ck_subscriber_id ml_subscriber* x-arr-* "
        "server-status _"
    )
    """Query parameters that only say where a click came from."""
    secret_parameters: tuple[str, ...] = _words(
        "*token *secret *password* passwd pwd pass *apikey *api_key *api-key key *access_key *reset_key auth "
        "authorization *auth_code authcode oobcode otp jwt *nonce sig *signature x-amz-* x-goog-* saml* *email "
        "e-mail mail email_address emailaddress sid sessid *sessionid *session_id session session_state sessionkey "
        "phpsessid aspsessionid* cfid oscsid zenid csrf* _csrf xsrf* token_hash *access-key *accesskey *secret_key "
        "*session-id session_key otp_code verif*code confirm*code activation*code activation*key reset*code login*code "
        "hmac client_assertion"
    )
    """Query parameters that carry secrets. Any whose value is an e-mail address or a web token is dropped too."""
    main_host: str | None = Field(None, min_length=1)
    """The site whose pages are written without a host. Unset, it is the most viewed one of the first run."""
    host_aliases: dict[str, str] = Field(default={})
    """Hosts that are another name of a site, such as `{"m.example.com" = "example.com"}`."""
    assets: tuple[str, ...] = _words(
        "css js mjs cjs map wasm png jpg jpeg jpe jfif gif webp avif apng heic jxl svg svgz ico cur bmp tif tiff xbm "
        "woff woff2 ttf otf eot mp3 m4a aac wav ogg oga opus flac mp4 m4v m4s webm ogv mov avi mpg mpeg wmv flv swf "
        "m3u8 mpd ts vtt pdf zip gz tgz bz2 xz 7z rar tar jar exe msi dmg iso apk deb rpm webmanifest axd"
    )
    """File extensions of static assets."""
    service_files: tuple[str, ...] = _words(
        "/robots.txt /ads.txt /app-ads.txt /humans.txt /llms.txt /.well-known/* /apple-app-site-association"
    )
    """Patterns of files that are meant for machines. They count as assets."""
    feeds: tuple[str, ...] = _words(
        "/api /api/* /graphql /graphql/* /wp-json /wp-json/* /_next/data/* /_next/image /cdn-cgi/* /socket.io/* "
        "/ajax/* */admin-ajax.php */wp-cron.php */xmlrpc.php */feed */feed/ */rss */rss/ */atom */atom/ "
        r"re:^[^?]*\.(json|xml|rss|atom|rdf)(\?|$) re:[?&](feed|flav|format)=(rss|atom|json) re:[?&](_rsc|wc-ajax)="
    )
    """Patterns of feeds and API calls, used where the input gives no content type."""

    @field_validator("include", "exclude", "service_files", "feeds")
    @classmethod
    def _check_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        check_patterns(patterns)
        return patterns
