"""What an edit of a key means to a reviewer. A key that is not listed here is shown all the same, with the rest."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

from trainstack.review.edits import Edit

Consequence = Literal["stops", "access", "money", "other"]
#: The gravest first.
ORDER: tuple[Consequence, ...] = ("stops", "access", "money", "other")


class Meaning(NamedTuple):
    """The consequence of editing some keys, and the words for it."""

    #: Patterns of a path without its entry's name: pools.nodes stands for every pool's. Keys below match too.
    keys: str
    consequence: Consequence
    words: str = ""
    applies: Callable[[Edit], bool] = lambda edit: True


def _turned_on(edit: Edit) -> bool:
    return edit.after is True


def _not_kept(edit: Edit) -> bool:
    """Without its own `disposable: false`, a job has its runtime's."""
    return edit.after is True or edit.before is False


def _lowered(edit: Edit) -> bool:
    return bool(edit.after < edit.before)


def _gains_items(edit: Edit) -> bool:
    return bool(set(edit.after or ()) - set(edit.before or ()))


def _of_pods(keys: str) -> str:
    return " ".join(f"{section}.{key}" for section in ("jobs", "runtimes") for key in keys.split())


#: The first that applies counts.
_MEANINGS = (
    Meaning("allowStop", "stops", "these runs may be stopped", _gains_items),
    Meaning("manage", "stops", "the stack gives up the platform", lambda edit: edit.after == "jobs"),
    Meaning("scheduler.kind", "stops", "refused while a job is in a queue"),
    Meaning("scheduler.reclaim", "stops", "preemptible jobs can be evicted", _turned_on),
    Meaning("operators.release", "stops", "it is uninstalled", lambda edit: edit.after is None),
    Meaning("jobs.suspend", "stops", "its pods are deleted", _turned_on),
    Meaning(_of_pods("workspace.disposable"), "stops", "the claim may be deleted with its job", _not_kept),
    Meaning("pools.spot", "stops", "the cloud can take its nodes from running jobs", _turned_on),
    Meaning("pools.nodes", "stops", "it loses nodes", _lowered),
    Meaning("teams.groups", "access", "these groups can submit, watch and delete its jobs"),
    Meaning("runtimes.teams", "access", "these teams can use it, and get its secrets and files"),
    Meaning("teams.namespace teams.createNamespace adopt", "access"),
    Meaning("cluster.name cluster.context cluster.kubeconfig", "access"),
    Meaning(
        "pools.nodeGroup.roleArn pools.nodeGroup.serviceAccount pools.nodeGroup.securityGroups", "access"
    ),
    Meaning("operators.repository operators.chart", "access", "a chart runs with the cluster's rights"),
    Meaning(_of_pods("serviceAccount imagePullSecrets secretEnv envFrom initializer.*.secret*"), "access"),
    Meaning(
        _of_pods("volumes.*.secret volumes.*.hostPath volumes.*.csi volumes.*.nfs *.claimName"), "access"
    ),
    Meaning(
        _of_pods("*.host[PIN]* *.securityContext *.serviceAccountName *.secretName *.secret*Ref"), "access"
    ),
    Meaning("pools.price pools.nodes pools.nodeGroup.minNodes teams.quota teams.borrow", "money"),
    Meaning(
        "pools.machine pools.provisioner pools.taints pools.labels pools.topology pools.nodeGroup",
        "stops",
        "unfinished jobs may lose their nodes",
    ),
    Meaning("pools.spot", "money"),
)


@lru_cache(maxsize=4096)
def _candidates(key: str) -> list[Meaning]:
    return [
        meaning
        for meaning in _MEANINGS
        if any(fnmatchcase(f"{key}.", f"{pattern}.*") for pattern in meaning.keys.split())
    ]


def of(edit: Edit, entry_depth: int, *, can_stop: bool) -> Meaning | None:
    """Look up what an edit means. Its entry's path has `entry_depth` keys, and a new entry cannot stop anything."""
    key = ".".join(map(str, (edit.path[0], *edit.path[entry_depth:])))
    for meaning in _candidates(key):
        if (can_stop or meaning.consequence != "stops") and meaning.applies(edit):
            return meaning
    return None
