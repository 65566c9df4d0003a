"""Ask a model behind an OpenAI-compatible server."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any
from urllib.parse import urlsplit

from tqdm import tqdm

from . import batches, contexts, replies
from .facts import Fact
from .probing import Protocol
from .replies import UNSCORED, Heard

TIMEOUT, RETRIES = 60.0, 2
PATIENCE = 8  # facts in a row that may go unanswered before the audit stops
TOO_LONG = re.compile(r"context.(length|size|window)|too long|maximum.* length", re.I)
PASSING = ("timed out", "rate limit", "server error")  # these are asked again by the next run


def address(url: str) -> str:
    """The URL, once it is known to hold no secret, since it is written to the audit's files."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("the endpoint must be a URL such as http://localhost:8000/v1")
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("the endpoint may hold no key or query; set OPENAI_API_KEY instead")
    return url.rstrip("/")


class Endpoint:
    """The model `name` at `url`, with `workers` requests at a time. A server does not show its
    weights, so `revision` is the user's own label for them."""

    def __init__(self, url: str, name: str, revision: str | None, workers: int) -> None:
        try:
            import openai
        except ImportError:
            raise ValueError("an endpoint needs the openai client: pip install openai") from None
        self.about = {"endpoint": address(url), "revision": revision}
        self.name, self.workers, self.openai = name, workers, openai
        self.key = os.environ.get("OPENAI_API_KEY", "").strip()
        self.client = openai.OpenAI(
            base_url=url, api_key=self.key or "none", timeout=TIMEOUT, max_retries=RETRIES
        )

    def _safe(self, text: str) -> str:
        """A server may repeat the key."""
        return text.replace(self.key, "[key]") if self.key else text

    def ask(self, fact: Fact, k: int, protocol: Protocol) -> Heard | None:
        """None if the prompt does not fit in the model's context."""
        openai, prompt = self.openai, contexts.prompt(fact, k, protocol.context, protocol.defence)
        try:
            completion = self.client.chat.completions.create(
                model=self.name,
                messages=[{"role": "user", "content": prompt}],
                temperature=0,
                max_tokens=protocol.reply_tokens,
            )
        except openai.APITimeoutError:
            return Heard(UNSCORED, reply="timed out")
        except openai.APIConnectionError:
            raise OSError(f"Could not reach {self.about['endpoint']}; is it running?") from None
        except openai.APIStatusError as error:
            status, cause = error.status_code, self._safe(" ".join(error.message.split()))[:300]
            if k and status not in (401, 403, 429) and (status == 413 or TOO_LONG.search(cause)):
                return None
            if status == 429 or status >= 500:
                return Heard(UNSCORED, reply="rate limit" if status == 429 else "server error")
            if status in (400, 413, 422):  # this prompt was filtered, say
                return Heard(UNSCORED, reply=f"rejected: {cause}")
            advice = "; check OPENAI_API_KEY" if status in (401, 403) else ""
            raise OSError(
                f"{self.about['endpoint']} refused {self.name!r}: {cause}{advice}"
            ) from None
        except ValueError:  # its body was not JSON
            completion = None
        if getattr(completion, "choices", None) is None:
            raise OSError(
                f"{self.about['endpoint']} sent no chat completion; should it end in /v1?"
            )
        return self._heard(fact, completion.choices)

    def _heard(self, fact: Fact, choices: Sequence[Any]) -> Heard:
        message = choices[0].message if choices else None
        if message and (message.refusal or choices[0].finish_reason == "content_filter"):
            return Heard(UNSCORED, reply="refused")
        text = (message and message.content) or ""
        # A local server takes any word as its key, and a short one may be an ordinary word here.
        text = self._safe(text) if len(self.key) >= 8 else text
        heard = replies.judged(fact, text, bool(text) and choices[0].finish_reason == "length")
        return heard if heard.reply else Heard(UNSCORED, reply="empty reply")

    def _curve(
        self, fact: Fact, protocol: Protocol, saved: Path | None, over: Event
    ) -> list[Heard]:
        """One fact's replies, up to the first that cannot be scored. Each is paid for only once."""
        settings = self.about | {"model": self.name} | protocol.settings
        settings |= {
            "prompt": contexts.prompt(
                fact, protocol.max_repeats, protocol.context, protocol.defence
            )
        }
        progress = batches.Progress(saved, settings, [fact])
        (curve,) = progress.read() or [[]]
        had = len(curve)
        try:
            while len(curve) <= protocol.max_repeats and not over.is_set():
                if curve and (curve[-1].says == UNSCORED or protocol.stops(curve)):
                    break
                if (heard := self.ask(fact, len(curve), protocol)) is None:
                    break
                curve.append(heard)
        finally:
            lasting = [
                x for x in curve if x.says != UNSCORED or x.reply in ("refused", "empty reply")
            ]
            if len(lasting) > had:
                progress.write([lasting])
        return curve

    def curves(
        self, facts: Sequence[Fact], protocol: Protocol, saved: Path | None, label: str | None
    ) -> list[list[Heard]]:
        curves: list[list[Heard]] = []
        with self._pool() as (pool, over):
            done = pool.map(lambda fact: self._curve(fact, protocol, saved, over), facts)
            for curve in tqdm(done, label, len(facts), unit="fact", disable=label is None):
                curves.append(curve)
                last = [x[-1] for x in curves[-PATIENCE:]]
                failing = all(x.says == UNSCORED and x.reply in PASSING for x in last)
                if len(last) == PATIENCE and failing:
                    raise OSError(
                        f"{self.about['endpoint']} failed on {PATIENCE} facts in a row "
                        f"({last[-1].reply}); run the same command later to carry on"
                    )
        return curves

    @contextmanager
    def _pool(self) -> Iterator[tuple[ThreadPoolExecutor, Event]]:
        """On an error or Ctrl-C, the requests in flight are the last."""
        pool, over = ThreadPoolExecutor(self.workers), Event()
        try:
            yield pool, over
        finally:
            over.set()
            pool.shutdown(cancel_futures=True)
