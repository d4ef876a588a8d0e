"""What was read of a cluster, as a value that pure functions can take."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from trainstack.findings import Manifest


class Unreachable(Exception):
    """The cluster cannot be read or written. The text holds no credentials."""


class Denied(Unreachable):
    """The user lacks the right."""


class Conflict(Unreachable):
    """The object exists already, or has changed since it was read."""


class Unauthorized(Unreachable):
    """The server rejects the credentials."""


class Query(NamedTuple):
    """A request for objects of one kind.

    Without a namespace it covers the whole cluster.
    """

    api_version: str
    kind: str
    namespace: str | None = None
    name: str | None = None
    #: A label selector.
    labels: str | None = None
    #: A field selector.
    fields: str | None = None
    #: Whether a list leaves out all but each object's metadata.
    metadata_only: bool = False

    @classmethod
    def of(cls, manifest: Manifest) -> "Query":
        """The query for the live object with the manifest's kind and name."""
        metadata = manifest["metadata"]
        return cls(manifest["apiVersion"], manifest["kind"], metadata.get("namespace"), metadata["name"])


#: Stands for the server's version, which is no object of the API.
KUBERNETES_VERSION = Query("v1", "Version")


@dataclass(frozen=True)
class Snapshot:
    """The answers to some queries.

    Asking for what was not read is a KeyError.
    """

    answers: Mapping[Query, tuple[Manifest, ...] | Denied] = field(default_factory=dict)
    #: False where the cluster could not be reached. It then looks empty.
    visible: bool = True
    #: Whether what the user may not read looks empty. For commands that only report.
    is_lenient: bool = False
    _by_name: dict[Query, dict[str, Manifest]] = field(default_factory=dict, compare=False, repr=False)

    def list(self, *queries: Query) -> list[Manifest]:
        """The objects that the queries found.

        Raises Denied if one of them was refused.
        """
        if not self.visible:
            return []
        found: list[Manifest] = []
        for query in queries:
            answer = self.answers[query]
            if not isinstance(answer, Denied):
                found += answer
            elif not self.is_lenient:
                raise answer
        return found

    def get(self, manifest: Manifest) -> Manifest | None:
        """The live object with the manifest's kind and name. Raises Denied."""
        return next(iter(self.list(Query.of(manifest))), None)

    def named(self, query: Query) -> Mapping[str, Manifest]:
        """The objects that a query found, by name. Raises Denied."""
        if query not in self._by_name:
            self._by_name[query] = {each["metadata"]["name"]: each for each in self.list(query)}
        return self._by_name[query]

    def kubernetes_version(self) -> str | None:
        """The cluster's minor version, such as 1.34; None if it does not tell."""
        return next((each["version"] for each in self.list(*self.allowed([KUBERNETES_VERSION]))), None)

    def may_read(self, query: Query) -> bool:
        """Whether the user had the right to make the query."""
        return not isinstance(self.answers.get(query), Denied)

    def allowed(self, queries: Iterable[Query]) -> Iterable[Query]:
        """Those of the queries that the user had the right to make."""
        return [query for query in queries if self.may_read(query)]


#: Answers queries. It gives the same answer each time that it is asked the same.
Read = Callable[[Iterable[Query]], Snapshot]
