"""Read the standard `OTEL_*` variables, without importing OpenTelemetry."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from urllib.parse import urlsplit

from loopwright.domain.common.errors import LoopwrightError

_SIGNALS = ("traces", "metrics")
CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_GRPC_PACKAGE = "opentelemetry-exporter-otlp-proto-grpc"


@dataclass(frozen=True)
class Export:
    protocols: dict[str, str]
    """Its keys are the signals that are on."""
    content: bool


def read_export(environ: Mapping[str, str]) -> Export | None:
    if _value(environ, "OTEL_SDK_DISABLED") == "true":
        return None
    protocols = {signal: _protocol(environ, signal) for signal in _SIGNALS if _is_on(environ, signal)}
    content = _value(environ, CONTENT_VARIABLE) in ("true", "span_only", "span_and_event")
    return Export(protocols, content) if protocols else None


def variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in sorted(environ) if name.startswith("OTEL_") and environ[name]}


def _is_on(environ: Mapping[str, str], signal: str) -> bool:
    name = f"OTEL_{signal.upper()}_EXPORTER"
    exporters = {each.strip() for each in _value(environ, name).split(",")} - {""}
    if exporters and not exporters & {"otlp", "none"}:
        raise LoopwrightError(f"{name} names an exporter that loopwright lacks. Set it to otlp or none.")
    return "otlp" in exporters if exporters else bool(_value(environ, _variable(environ, signal, "ENDPOINT")))


def _protocol(environ: Mapping[str, str], signal: str) -> str:
    protocol = _value(environ, name := _variable(environ, signal, "PROTOCOL")) or "http/protobuf"
    if protocol == "grpc":
        try:
            version(_GRPC_PACKAGE)
        except PackageNotFoundError:
            raise LoopwrightError(
                f"{name} is grpc. Install {_GRPC_PACKAGE} beside loopwright, or use http/protobuf."
            ) from None
    elif protocol != "http/protobuf":
        raise LoopwrightError(f"{name} names a protocol that loopwright lacks. Use http/protobuf or grpc.")
    elif (url := _value(environ, name := _variable(environ, signal, "ENDPOINT"))) and not _is_url(url):
        raise LoopwrightError(f"{name} is not a URL. Write it like http://localhost:4318.")
    return protocol


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _variable(environ: Mapping[str, str], signal: str, option: str) -> str:
    own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{option}"
    return own if _value(environ, own) else f"OTEL_EXPORTER_OTLP_{option}"


def _value(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name, "").strip().lower()
