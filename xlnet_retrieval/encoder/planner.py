"""Planning many documents on several threads, and keeping plans until they are encoded."""

import threading
from collections import OrderedDict
from collections.abc import Generator, Sequence
from dataclasses import replace

from xlnet_retrieval.devices import thread_count
from xlnet_retrieval.encoder.plan import Plan, plan_document
from xlnet_retrieval.model.folder import WalkSettings
from xlnet_retrieval.model.tokenizer import Tokenizer
from xlnet_retrieval.records import Document
from xlnet_retrieval.threads import map_on_threads

KEPT_TOKENS = 4_000_000  # about 50 MB, with their text
_LEAST_TOKENS = 100  # what a plan counts as, so that tiny ones are bounded too
_MOST_THREADS = 4  # only the tokenizer lets go of the GIL, so more would wait


class Planner:
    """An index cuts a document into passages long before it encodes it, and both need its plan."""

    def __init__(self, tokenizer: Tokenizer, walk: WalkSettings) -> None:
        self._tokenizer, self._walk = tokenizer, walk
        self._kept: OrderedDict[object, Plan] = OrderedDict()
        self._tokens, self._lock = 0, threading.Lock()

    def plans(
        self, documents: Sequence[Document], *, keep: bool = False
    ) -> Generator[Plan, None, None]:
        """Yield each document's plan, without its tokens' offsets.

        With `keep`, the next call for the same text gets it again, unless newer ones need the room.
        """

        def plan_of(document: Document) -> Plan:
            key = document.title, document.text, document.sections
            with self._lock:
                if plan := self._kept.pop(key, None):
                    self._tokens -= _size(plan)
            if plan is None:
                plan = plan_document(self._tokenizer, document, self._walk)
                plan = replace(plan, token_offsets=plan.token_offsets[:0].copy())
            if keep:
                self._keep(key, plan)
            return plan

        threads = min(thread_count(), _MOST_THREADS)
        return map_on_threads(plan_of, documents, threads, ahead=len(documents))

    def _keep(self, key: object, plan: Plan) -> None:
        with self._lock:
            if self._kept.setdefault(key, plan) is plan:
                self._tokens += _size(plan)
            while self._tokens > KEPT_TOKENS:
                self._tokens -= _size(self._kept.popitem(last=False)[1])


def _size(plan: Plan) -> int:
    return len(plan.ids) + _LEAST_TOKENS
