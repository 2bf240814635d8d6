"""A model behind an OpenAI-compatible chat endpoint."""

from __future__ import annotations

import json
import re
import urllib.parse
from typing import Any

from xpdeval._extras import require

# The values of `finish_reason` that mean a reply is incomplete. "model_length" is Mistral's.
_CUT_OFF = {
    "length": "the token limit",
    "model_length": "the token limit",
    "content_filter": "a content filter",
    "error": "an error",
}


class NoReply(Exception):
    """No answer came. `final`: do not ask again. `replied`: the model itself is in order."""

    def __init__(self, reason: str, *, final: bool = True, replied: bool = False) -> None:
        super().__init__(reason)
        self.final = final
        self.replied = replied


class Endpoint:
    """Call it with a prompt. Neither its repr nor its errors hold the key or the address."""

    def __init__(
        self, url: str, model: str, key: str | None, timeout: float, retries: int, seed: int
    ) -> None:
        try:
            parts = urllib.parse.urlsplit(url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or not re.fullmatch(r"[!-~]+", url.strip()):
            raise ValueError('endpoint must be an address such as "http://localhost:11434/v1".')
        if parts.username or parts.password:
            raise ValueError("Leave the credentials out of endpoint, and pass api_key= instead.")
        key = (key or "").strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise ValueError("api_key has spaces or characters that a header cannot hold.")
        self._openai = openai = require("openai", extra="judge")
        query = dict(urllib.parse.parse_qsl(parts.query, keep_blank_values=True))
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self._client = client = openai.OpenAI(
            base_url=f"{parts.scheme}://{parts.netloc}{path}",
            api_key=key or "unused",  # With none, the client would read OPENAI_API_KEY.
            default_query=query,
            timeout=timeout,
            max_retries=retries,
            http_client=openai.DefaultHttpxClient(
                # A redirect would carry the key to an address that the user never named.
                follow_redirects=False,
                trust_env=parts.hostname not in ("localhost", "127.0.0.1", "::1"),
                # No connection stays open, so there is nothing to close afterwards.
                headers={"Connection": "close"},
            ),
        )
        ours = {
            "Accept": "application/json",
            "Authorization": f"Bearer {key}" if key else openai.omit,
            "Content-Type": "application/json",
            "User-Agent": "xpdeval",
        }
        # The client's own headers hold an organisation, a project and more from the environment.
        omitted = {name: openai.omit for name in client.default_headers if name not in ours}
        self._request = {"model": model, "extra_headers": omitted | ours}
        self._sampling = {"seed": seed, "temperature": 0}
        self._secrets = [secret for secret in query.values() if len(secret) > 11] + [key]

    def __call__(self, prompt: str) -> str:
        try:
            body = json.loads(self._post(prompt))
            choice = (body.get("choices") or [{}])[0]
            # Once its model has started, OpenRouter reports a failure under HTTP 200.
            if error := body.get("error") or choice.get("error"):
                reason = self._quoted(json.dumps(error, ensure_ascii=False))
                raise NoReply(f"the endpoint reports {reason}", final=False)
            if cause := _CUT_OFF.get(choice.get("finish_reason")):
                raise NoReply(f"the reply was cut off by {cause}", replied=True)
            content = choice["message"]["content"]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise NoReply("the endpoint's reply is not a chat completion", final=False) from None
        if isinstance(content, list):
            content = " ".join(str(p.get("text", "")) for p in content if isinstance(p, dict))
        return self._redacted(str(content or ""))

    def _post(self, prompt: str) -> Any:
        """The body of a successful response. The client has retried whatever is worth it."""
        try:
            return self._client.chat.completions.with_raw_response.create(
                messages=[{"role": "user", "content": prompt}], **self._request, **self._sampling
            ).content
        except self._openai.APITimeoutError:
            raise NoReply(f"timed out after {self._client.timeout:g} s") from None
        except self._openai.APIConnectionError as error:
            cause = type(error.__cause__).__name__
            raise NoReply(f"cannot reach the endpoint ({cause})") from None
        except self._openai.APIStatusError as error:
            code, text = error.status_code, error.response.text
        # Some services refuse a seed, and some models any temperature but their own.
        if code in (400, 422) and (refused := [name for name in self._sampling if name in text]):
            del self._sampling[refused[0]]
            return self._post(prompt)
        if code == 401:
            raise NoReply("HTTP 401: the key was refused; check api_key=")
        if code < 400:
            raise NoReply(f"HTTP {code}: redirects are not followed; check endpoint=")
        raise NoReply(f"HTTP {code}{' (rate limit)' * (code == 429)} {self._quoted(text)}".strip())

    def _quoted(self, text: str) -> str:
        return " ".join(self._redacted(text).split())[:200]

    def _redacted(self, text: str) -> str:
        """Servers quote a bad key back, whole or with its middle starred."""
        for secret in filter(None, self._secrets):
            escaped = json.dumps(secret)[1:-1]
            for form in (secret, escaped, escaped.replace("/", r"\/"), urllib.parse.quote(secret)):
                text = text.replace(form, "[key]")
        return re.sub(r"[\w-]{0,20}\*{4,}[\w-]{0,20}", "[key]", text)
