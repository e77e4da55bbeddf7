"""Settings come from defaults, then a TOML file, then `STREAMD_*` variables, then flags."""

import logging
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import msgspec
from msgspec import Meta

from streamd.base.errors import StreamdError
from streamd.base.home import Home
from streamd_pipeline.decision.state import Policy

log = logging.getLogger(__name__)

PROFILES = ("cepstral", "gmm-minimal", "gmm-compromise", "gmm-reference", "embedded", "accurate")

_PREFIX = "STREAMD_"


def _between(low: float, high: float, what: str) -> Meta:
    return Meta(ge=low, le=high, description=f"{what} from {low:g} to {high:g}")


def _one_of(*words: str) -> Meta:
    return Meta(pattern=rf"^({'|'.join(words)})\Z", description=f"one of {', '.join(words)}")


def _matching(pattern: str, description: str) -> Meta:
    return Meta(pattern=rf"^({pattern})?\Z", description=description)


_Address = Annotated[str, _matching(r".+:\d+", "IP:PORT")]
_Field = Annotated[str, _matching(r"(header|metadata):\S+", "header:NAME or metadata:NAME")]
_Path = Annotated[str, Meta(description="a path")]
_Peers = Annotated[tuple[str, ...], Meta(description='a list such as ["10.0.0.5", "10.1.0.0/16"]')]
_Secret = Annotated[str, Meta(description="text in quotes")]
_Switch = Annotated[bool, Meta(description="true or false")]
_CALLER_RULE = r"calling-party|position:\d+|(label|address|not-address|header|metadata):.+"
_CALLER_RULES = (
    "label:TEXT, position:N, address:REGEX, not-address:REGEX, header:NAME, metadata:NAME "
    "or calling-party"
)
_STREAMS = r"arn:aws[a-z-]*:kinesisvideo:[a-z0-9-]+:[0-9]+:stream/[A-Za-z0-9_.-]*\*?"
_STREAMS_FORM = "the start of an ARN: arn:aws:kinesisvideo:REGION:ACCOUNT:stream/PREFIX"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """config/streamd.toml explains each one. A type's description says what is allowed."""

    home: Annotated[str, Meta(description="a folder")] = ""
    profile: Annotated[str, _one_of("auto", *PROFILES)] = "auto"
    model: _Path = ""
    false_accept: Annotated[float, _between(0.00001, 0.2, "a share")] = 0.01
    false_reject: Annotated[float, _between(0.00001, 0.2, "a share")] = 0.02
    false_alarm: Annotated[float, _between(0.00001, 0.2, "a share")] = 0.01
    stale_after_s: Annotated[float, _between(1, 3600, "seconds")] = 30.0
    speech_gate: _Switch = True
    valid_for_s: Annotated[float, _between(2, 60, "seconds")] = 3.0
    claim_wait_s: Annotated[float, _between(1, 86400, "seconds")] = 300.0
    max_calls: Annotated[int, _between(1, 100_000, "a whole number")] = 2000
    max_call_s: Annotated[float, _between(1, 604800, "seconds")] = 86400.0
    max_requests_per_s: Annotated[int, _between(1, 1_000_000, "a whole number")] = 5000
    drain_s: Annotated[float, _between(0, 3600, "seconds")] = 5.0
    workers: Annotated[int, _between(0, 256, "a whole number")] = 0
    step_down: _Switch = True
    database: Annotated[
        str, _matching(r"postgres(ql)?(\+psycopg)?://.*", "a postgresql:// URL")
    ] = ""
    key_file: _Path = ""
    keep_speech: _Switch = True
    require_consent: _Switch = False
    enrol_s: Annotated[float, _between(12, 90, "seconds")] = 30.0
    expiry_days: Annotated[float, _between(1, 36500, "days")] = 1095.0
    audit_days: Annotated[float, _between(1, 36500, "days")] = 1095.0
    call_days: Annotated[float, _between(0.001, 36500, "days")] = 90.0
    webhook_url: Annotated[str, _matching(r"https?://\S+", "an http:// or https:// URL")] = ""
    webhook_secret: _Secret = ""
    learn: _Switch = True
    replay_check: _Switch = True
    most_attempts: Annotated[int, _between(0, 1000, "a whole number")] = 10
    remember_voices_h: Annotated[float, _between(0, 720, "hours")] = 72.0
    shared_folder: _Path = ""
    control_tcp: _Address = ""
    feed_tcp: _Address = ""
    server: _Address = ""
    client_key: _Path = ""
    http: _Address = ""
    http_tls: _Switch = False
    http_peers: _Peers = ()
    stream_idle_s: Annotated[float, _between(1, 86400, "seconds")] = 120.0
    audiosocket: _Address = ""
    audiosocket_agent: _Address = ""
    audiosocket_peers: _Peers = ()
    audiosocket_format: Annotated[str, Meta(description="a format such as SLIN/16000")] = (
        "SLIN/8000"
    )
    rtp: Annotated[str, _matching(r".+:\d+-\d+", "IP:LOW-HIGH, a range of ports")] = ""
    rtp_public_host: Annotated[str, Meta(description="an IP address")] = ""
    rtp_peers: _Peers = ()
    siprec: _Address = ""
    siprec_tls: _Address = ""
    siprec_tls_ca: _Path = ""
    siprec_peers: _Peers = ()
    siprec_caller: Annotated[str, _matching(_CALLER_RULE, _CALLER_RULES)] = ""
    siprec_call_id: _Field = "header:Call-ID"
    siprec_claim: _Field = ""
    websocket: _Address = ""
    websocket_tls: _Switch = False
    websocket_peers: _Peers = ()
    websocket_token: _Secret = ""
    twilio_auth_token: _Secret = ""
    twilio_url: Annotated[str, _matching("wss://[^?]+", "the stream's public wss:// URL")] = ""
    plivo_auth_token: _Secret = ""
    vonage_signature_secret: _Secret = ""
    genesys_api_key: _Secret = ""
    genesys_secret: _Secret = ""
    amazon_connect_streams: Annotated[str, _matching(_STREAMS, _STREAMS_FORM)] = ""
    tls_certificate: _Path = ""
    tls_key: _Path = ""
    log_level: Annotated[str, _one_of("debug", "info", "warning", "error")] = "info"
    log_format: Annotated[str, _one_of("text", "json")] = "text"
    gmm_gaussians: Annotated[int, _between(0, 4096, "a whole number")] = 0
    gmm_features: Annotated[str, Meta(description="a layout such as 10c+10d+10dd")] = ""
    gmm_frame_step: Annotated[int, _between(0, 16, "a whole number")] = 0

    @property
    def folder(self) -> Home:
        return Home.find(self.home)

    @property
    def policy(self) -> Policy:
        return Policy(
            self.false_accept,
            self.false_reject,
            self.stale_after_s,
            self.speech_gate,
            self.replay_check,
        )


_KEYWORD_SETTINGS = (
    *("profile", "log_level", "log_format", "gmm_features", "database", "twilio_url"),
    "webhook_url",
    *("siprec_caller", "siprec_call_id", "siprec_claim"),
)
NEED_A_RESTART = (
    *("home", "profile", "model", "speech_gate", "workers", "step_down", "database", "key_file"),
    *("shared_folder", "control_tcp", "feed_tcp", "http", "http_tls", "websocket", "websocket_tls"),
    *("audiosocket", "audiosocket_agent", "audiosocket_format", "rtp", "rtp_public_host"),
    *("siprec", "siprec_tls", "siprec_tls_ca", "siprec_caller", "amazon_connect_streams"),
)


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Without `config`, the file is `STREAMD_CONFIG`, or streamd.toml in the state folder."""
    types = get_type_hints(Settings, include_extras=True)
    if config is None and os.environ.get(f"{_PREFIX}CONFIG"):
        config = Path(os.environ[f"{_PREFIX}CONFIG"])
    if config is None and (Home.find().path / "streamd.toml").is_file():
        config = Home.find().path / "streamd.toml"

    given: dict[str, tuple[object, str]] = {}
    for name, value in (_read(config) if config else {}).items():
        if (key := name.lower()) not in types:
            raise StreamdError(f"{config}: unknown key {name!r}; the keys are {', '.join(types)}")
        if key in given:
            raise StreamdError(f"{config}: {key} is set twice")
        if config and (key == "home" or types[key] == _Path) and value and isinstance(value, str):
            value = str(config.parent / Path(value).expanduser())
        given[key] = value, f"{config}: {key}"
    for name, text in os.environ.items():
        key = name.removeprefix(_PREFIX).lower()
        if name.startswith(_PREFIX) and text and key in types:
            given[key] = text.replace(",", " ").split() if types[key] == _Peers else text, name
        elif name.startswith(_PREFIX) and text and key != "config":
            # Not an error: container platforms make up variables from a service's name.
            log.warning("%s is not a setting; the keys are %s", name, ", ".join(types))
    for key, value in flags.items():
        if value is not None:
            given[key] = value, f"--{key.replace('_', '-')}"

    values: dict[str, Any] = {}
    for key, (value, source) in given.items():
        try:
            values[key] = msgspec.convert(
                _with_keyword_lowered(key, value), types[key], strict=False
            )
        except msgspec.ValidationError:
            allowed = get_args(types[key])[1].description
            shown = (
                "set"
                if types[key] == _Secret or key in ("database", "webhook_url")
                else repr(value)
            )
            raise StreamdError(f"{source} is {shown}, but must be {allowed}") from None
    return Settings(**values)


def _with_keyword_lowered(key: str, value: object) -> object:
    """Our own words work in any case. What follows one, such as a header's name, is the user's."""
    if key not in _KEYWORD_SETTINGS or not isinstance(value, str):
        return value
    keyword, colon, rest = value.strip().partition(":")
    return keyword.lower() + colon + rest


def _read(config: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise StreamdError(f"{config} is not TOML in UTF-8: {error}") from None
