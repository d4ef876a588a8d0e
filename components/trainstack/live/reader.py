"""Take snapshots of a cluster in few requests."""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from trainstack.findings import Manifest
from trainstack.kube.objects import manifest, reference
from trainstack.live.api import Api
from trainstack.live.snapshot import KUBERNETES_VERSION, Denied, Query, Snapshot

#: Up to so many objects of a kind and namespace are fetched by name; then the kind is listed once.
_MOST_BY_NAME = 4
_PARALLEL_REQUESTS = 8

Answer = tuple[Manifest, ...] | Denied


class Reader:
    """Takes snapshots of a cluster.

    Asks each question once, so that all snapshots of one run agree.
    """

    def __init__(self, api: Api | None) -> None:
        self._api = api
        self._answers: dict[Query, Answer] = {}
        self._asked_by_name: Counter[Query] = Counter()
        self._by_name: dict[Query, dict[str, Manifest]] = {}

    def snapshot(self, queries: Iterable[Query]) -> Snapshot:
        """Answer the queries.

        Raises Unreachable, except for a right that the user lacks.
        """
        if self._api is None:
            return Snapshot(visible=False)
        wanted = list(dict.fromkeys(queries))
        named = [query for query in wanted if query.name and query not in self._answers]
        self._asked_by_name.update(query._replace(name=None) for query in named)
        crowded = [listing for listing, count in self._asked_by_name.items() if count > _MOST_BY_NAME]
        self._fetch([*(query for query in wanted if not query.name), *crowded])
        for query in named:
            self._answer_from_listing(query)
        self._fetch(named)
        return Snapshot({query: self._answers[query] for query in wanted})

    def everything(self) -> dict[str, Manifest]:
        """By reference, all objects that were read so far."""
        answers = (answer for answer in self._answers.values() if isinstance(answer, tuple))
        return {reference(each): each for answer in answers for each in answer}

    def _answer_from_listing(self, query: Query) -> None:
        listing = query._replace(name=None)
        listed = self._answers.get(listing)
        if isinstance(listed, tuple) and not _in_every_namespace(query):
            if listing not in self._by_name:
                self._by_name[listing] = {each["metadata"]["name"]: each for each in listed}
            found = self._by_name[listing].get(query.name or "")
            self._answers[query] = (found,) if found else ()

    def _fetch(self, queries: list[Query]) -> None:
        new = [query for query in dict.fromkeys(queries) if query not in self._answers]
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            self._answers.update(zip(new, pool.map(self._request, new), strict=True))

    def _request(self, query: Query) -> Answer:
        assert self._api
        try:
            if query == KUBERNETES_VERSION:
                version = self._api.version()
                found = [manifest("v1", query.kind, "kubernetes", version=version)] if version else []
            elif query.name and not _in_every_namespace(query):
                stub = manifest(query.api_version, query.kind, query.name, namespace=query.namespace)
                found = [each] if (each := self._api.get(stub)) else []
            else:
                scope = (query.api_version, query.kind, query.namespace)
                found = list(self._api.list(*scope, metadata_only=query.metadata_only, **_selectors(query)))
        except Denied as error:
            return error
        return tuple(map(_without_secrets, found))


def _selectors(query: Query) -> dict[str, str]:
    fields = ",".join(filter(None, (query.name and f"metadata.name={query.name}", query.fields)))
    selectors = {"fieldSelector": fields, "labelSelector": query.labels}
    return {key: value for key, value in selectors.items() if value}


def _in_every_namespace(query: Query) -> bool:
    """Whether a query by name is for a namespaced kind and names no namespace."""
    return query.kind == "ConfigMap" and not query.namespace


def _without_secrets(manifest: Manifest) -> Manifest:
    """A Secret with its keys alone. kubectl's annotation repeats the values."""
    if manifest["kind"] != "Secret":
        return manifest
    annotations = manifest["metadata"].get("annotations", {})
    ours = {key: value for key, value in annotations.items() if key.startswith("trainstack.dev/")}
    metadata = {**manifest["metadata"], "annotations": ours}
    return {**manifest, "metadata": metadata, "data": dict.fromkeys(manifest.get("data") or (), "")}
