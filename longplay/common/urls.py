"""The parts of a URL that may be stored and printed.

The public parts are an allowlist, since a credential can have any name and be in any part: the
scheme, host and port, a final file name, a start time, and the paths and video IDs of the sites
in `PUBLIC_PATHS`.
"""

import re
from urllib.parse import SplitResult, unquote, urlsplit, urlunsplit

from longplay.common.timestamps import MAX_SOURCE_HOURS, parse_time

REDACTED = "..."
REFERENCE_PARAMETER = "private"  # In a fragment, it identifies a URL that is stored elsewhere.
YOUTUBE_DOMAINS = ("youtube.com", "youtube-nocookie.com", "youtu.be")
YOUTUBE_PARAMETERS = ("v", "list")
PUBLIC_PATHS = {
    **dict.fromkeys(YOUTUBE_DOMAINS, r"[\w@%./-]*"),
    "archive.org": r"/(details|download)/[^;]*",
    "dailymotion.com": r"/video/\w+",
    "twitch.tv": r"/videos/\d+",
    "vimeo.com": r"/\d+",
}
FILE_NAME_PATTERN = re.compile(r"[^;=&@]+\.[A-Za-z][A-Za-z0-9]{1,3}")
# A file name can itself be the credential, as in an unlisted link.
_TOKEN_PATTERN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{12,}|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}")
# pathlib reduces the two slashes to one. ffmpeg's file:/path is not a URL.
_URL_PATTERN = re.compile(
    r"\b(?!file:)([a-z][a-z0-9+.-]{1,20}):/{1,2}+(\S*[^\s'\",;:.)])", re.IGNORECASE
)


def is_web_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def is_youtube_url(url: str) -> bool:
    return _find_domain(urlsplit(url)) in YOUTUBE_DOMAINS


def check_url(url: str) -> None:
    """Raise a ValueError that does not quote `url` if its host or port is invalid."""
    try:
        parts = urlsplit(url)
        # In user:12/34@host, the start of the password parses as a port.
        if parts.port is not None and re.search(r"[^/]@[^/]+/", parts.path):
            raise ValueError
    except ValueError as error:
        problem = "Invalid IPv6 URL" if "IPv6" in str(error) else "invalid host or port in the URL"
        raise ValueError(f"{problem}; percent-encode any / ? # [ ] in its password") from None
    if not parts.hostname:
        raise ValueError("the URL names no site")


def redact_url(url: str) -> str:
    """Return the public parts of `url`. A URL that has no other parts is returned unchanged."""
    try:
        check_url(url)
    except ValueError:
        return f"{url.partition(':')[0]}://{REDACTED}"
    parts = urlsplit(url)
    id_parameters = YOUTUBE_PARAMETERS if is_youtube_url(url) else ()
    public_parts = parts._replace(
        netloc=parts.netloc.rpartition("@")[2],
        path=_redact_path(parts),
        query=_redact_parameters(parts.query, id_parameters),
        fragment=_redact_parameters(parts.fragment, (REFERENCE_PARAMETER,)),
    )
    return url if public_parts == parts else urlunsplit(public_parts)


def has_private_parts(source: str) -> bool:
    return is_web_url(source) and redact_url(source) != source


def redact_urls(text: str) -> str:
    """Return `text` with each URL in it reduced to its public parts."""
    return _URL_PATTERN.sub(lambda match: redact_url(f"{match[1]}://{match[2]}"), text)


def redact_message(text: str, url: str) -> str:
    """Redact `text`, in which a library or a server may repeat any private value of `url`."""
    public_url = redact_url(url)
    text = redact_urls(text.replace(url, public_url))
    for value in sorted(_split_values(url) - _split_values(public_url), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", REDACTED, text)
    return text


def parse_url_times(url: str) -> list[float]:
    """Return [], [start] or [start, end] in seconds, from `t` in the query or fragment of `url`."""
    parts = urlsplit(url)
    for parameter in f"{parts.query}&{parts.fragment}".split("&"):
        if times := _parse_time_parameter(parameter):
            return times
    return []


def _parse_time_parameter(parameter: str) -> list[float]:
    name, _, value = parameter.partition("=")
    if name != "t":
        return []
    times = []
    for text in unquote(value).split(",", maxsplit=1):
        seconds = parse_time(text)
        # Signed URLs use t for a Unix timestamp or a token.
        if seconds is None or seconds > MAX_SOURCE_HOURS * 3600:
            return []
        times.append(seconds)
    return times


def _find_domain(parts: SplitResult) -> str | None:
    return next((name for name in PUBLIC_PATHS if f".{parts.hostname}".endswith(f".{name}")), None)


def _redact_path(parts: SplitResult) -> str:
    domain = _find_domain(parts)
    if parts.path in ("", "/") or (domain and re.fullmatch(PUBLIC_PATHS[domain], parts.path)):
        return parts.path
    directory, _, file_name = parts.path.rpartition("/")
    if not FILE_NAME_PATTERN.fullmatch(unquote(file_name)) or _TOKEN_PATTERN.search(
        unquote(file_name)
    ):
        return f"/{REDACTED}"
    return f"/{REDACTED}/{file_name}" if directory else parts.path


def _redact_parameters(parameters: str, id_names: tuple[str, ...]) -> str:
    def is_public(parameter: str) -> bool:
        name, _, value = parameter.partition("=")
        is_id = name in id_names and re.fullmatch(r"[\w-]+", value) is not None
        return is_id or bool(_parse_time_parameter(parameter))

    return "&".join(filter(is_public, parameters.split("&")))


def _split_values(url: str) -> set[str]:
    """Return the components of `url` that have 4 characters or more, encoded and decoded."""
    values = {*re.split(r"[:/@?&=;#]", url), *re.split(r"[:/@?&=;#.]", unquote(url))}
    return {value for value in values | set(map(unquote, values)) if len(value) >= 4}
