"""A model behind an OpenAI-compatible chat endpoint."""

from __future__ import annotations

import http.client
import json
import re
import time
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from typing import Any

_MOST_BYTES = 1_000_000
_WORTH_RETRYING = (408, 409, 425, 429)


class NoReply(Exception):
    """No answer came. `wait` is the pause that was asked for; `final`, do not ask again."""

    def __init__(self, reason: str, *, final: bool = False, wait: float | None = None) -> None:
        super().__init__(reason)
        self.final = final
        self.wait = wait


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the key to an address that the user never named."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


@dataclass
class Endpoint:
    """Call it with a prompt. Neither its repr nor its errors hold the key or the address."""

    url: str = field(repr=False)
    model: str
    key: str | None = field(repr=False)
    timeout: float
    seed: int
    _sampling_options: bool = True

    def __post_init__(self) -> None:
        try:
            parts = urllib.parse.urlsplit(self.url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not re.fullmatch(r"[!-~]+", self.url.strip()):
            raise ValueError('endpoint must be an address such as "http://localhost:11434/v1".')
        if parts.username or parts.password:
            raise ValueError("Leave the credentials out of endpoint, and pass api_key= instead.")
        self.key = (self.key or "").strip() or None
        if self.key and not re.fullmatch(r"[!-~]+", self.key):
            raise ValueError("api_key has spaces or characters that a header cannot hold.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self.url = parts._replace(path=path, fragment="").geturl()

    def __call__(self, prompt: str) -> str:
        body: dict[str, Any] = {
            "model": self.model,
            "messages": [{"role": "user", "content": prompt}],
            **({"temperature": 0, "seed": self.seed} if self._sampling_options else {}),
        }
        try:
            content = json.loads(self._post(body))["choices"][0]["message"]["content"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise NoReply("the endpoint's reply is not a chat completion") from None
        if isinstance(content, list):
            content = " ".join(str(p.get("text", "")) for p in content if isinstance(p, dict))
        return self.redacted(str(content or ""))

    def redacted(self, text: str) -> str:
        """Servers quote a bad key back, whole or with its middle starred."""
        query = urllib.parse.parse_qsl(urllib.parse.urlsplit(self.url).query)
        for secret in (self.key, *(value for _, value in query if len(value) > 11)):
            if secret:
                text = text.replace(secret, "[key]").replace(json.dumps(secret)[1:-1], "[key]")
        return re.sub(r"[\w-]{0,20}\*{4,}[\w-]{0,20}", "[key]", text)

    def _post(self, body: dict[str, Any]) -> bytes:
        headers = {"Content-Type": "application/json", "User-Agent": "xpdeval"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        request = urllib.request.Request(self.url, json.dumps(body).encode(), headers)
        local = urllib.parse.urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1")
        proxies = urllib.request.ProxyHandler({} if local else None)
        deadline = time.monotonic() + self.timeout
        try:
            try:
                opener = urllib.request.build_opener(_NoRedirects, proxies)
                with opener.open(request, timeout=self.timeout) as response:
                    return _read(response, deadline)
            except urllib.error.HTTPError as error:
                with error:
                    raise self._refusal(error, _read(error, deadline)) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                raise NoReply(f"timed out after {self.timeout:g} s") from None
            raise NoReply(f"cannot reach the endpoint ({type(cause).__name__})") from None

    def _refusal(self, error: urllib.error.HTTPError, body: bytes) -> NoReply:
        code = error.code
        if code in (401, 403):
            return NoReply(f"HTTP {code}: the key was refused; check api_key=", final=True)
        if code < 400:
            return NoReply(f"HTTP {code}: redirects are not followed; check endpoint=", final=True)
        detail = " ".join(self.redacted(body.decode(errors="replace")).split())[:200]
        reason = f"HTTP {code}{' (rate limit)' * (code == 429)} {detail}".strip()
        if code in (400, 422) and self._sampling_options and re.search("temperature|seed", detail):
            self._sampling_options = False  # Some models accept only their own sampling.
            return NoReply(reason, wait=0.0)
        asked = error.headers.get("Retry-After", "").strip()
        wait = float(asked) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", asked) else None
        return NoReply(reason, final=code < 500 and code not in _WORTH_RETRYING, wait=wait)


def _read(response: Any, deadline: float) -> bytes:
    """The body, within the time left: a socket's timeout alone lets a slow drip run for ever."""
    body = b""
    while chunk := response.read1(65536):
        body += chunk
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(body) > _MOST_BYTES:
            raise NoReply("the endpoint's reply is over 1 MB")
    return body
