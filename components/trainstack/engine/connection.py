"""The cluster that a stack is bound to."""

import os

import pulumi
import pulumi_kubernetes as kubernetes

from trainstack.engine.internals import is_mocked, wait
from trainstack.findings import Manifest
from trainstack.kube import admission_policy
from trainstack.kube.names import NOT_KNOWN
from trainstack.live.api import Api, find_target, sandbox_kubeconfig
from trainstack.live.kubeconfig import Target, is_text
from trainstack.live.snapshot import Unreachable
from trainstack.spec.cluster import ClusterSpec

_SYSTEM_NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system"}}


def in_sandbox() -> bool:
    """Whether the program runs against the sandbox, which has its nodes and operators already."""
    return sandbox_kubeconfig() is not None


def is_served(manifest: Manifest) -> bool:
    """Whether the cluster has the object's kind. The sandbox's Kubernetes is too old for mutating policies."""
    return not (admission_policy.is_mutating(manifest) and in_sandbox())


class Connection:
    """The client and the Pulumi provider of a stack's cluster.

    `api` is None in a preview that cannot see the cluster, and under Pulumi's mocks.
    """

    def __init__(self, cluster: ClusterSpec) -> None:
        self.api: Api | None = None
        self.blind_because = "its kubeconfig is not known yet"
        self._cluster = cluster
        self._target: Target | None = None
        self._uid = NOT_KNOWN
        if cluster.kubeconfig == NOT_KNOWN or is_mocked():
            return
        try:
            self._target = find_target(cluster)
            api = Api(self._target)
            system = api.get(_SYSTEM_NAMESPACE)
            if system is None:
                raise Unreachable(f"context {api.context} is not a Kubernetes cluster")
            self.api, self._uid = api, system["metadata"]["uid"]
        except Unreachable as error:
            if not pulumi.runtime.is_dry_run():
                raise pulumi.RunError(
                    f"cannot read the cluster, so every job counts as running: {error}"
                ) from None
            self.blind_because = str(error)
            pulumi.log.warn(f"this preview cannot see the cluster, so every job counts as running: {error}")

    def require(self) -> Api:
        """The client. Raises Unreachable where there is none."""
        if self.api is None:
            raise Unreachable(self.blind_because)
        return self.api

    def bind(self, name: str, parent: pulumi.Resource) -> None:
        """Refuse another cluster than the stack's first.

        A Stash keeps the value that it was created with.
        """
        options = pulumi.ResourceOptions(parent=parent, ignore_changes=["input"])
        stash = pulumi.Stash(f"{name}-cluster", input=self._uid, opts=options)
        first = wait(stash.output.future())
        if self.api and first not in (None, self._uid):
            raise pulumi.RunError(
                f"this stack belongs to another cluster: context {self.api.context} has the kube-system UID "
                f"{self._uid}, and the stack was made on {first}\n"
                "  fix: point cluster.context back at that cluster, or use a new stack for this one"
            )

    def provider(
        self,
        name: str,
        parent: pulumi.Resource,
        kubeconfig: pulumi.Output[str] | None,
        needs: list[pulumi.Resource],
    ) -> kubernetes.Provider:
        """Register the provider of every Kubernetes object, for the cluster that the guards read."""
        cluster, target = self._cluster, self._target
        # The provider reads one file, so a context that is spread over several goes to it as text.
        found = target and (target.path or target.merged)
        source: pulumi.Input[str] | None = str(found) if found else kubeconfig or cluster.kubeconfig
        if source is None or (in_sandbox() and not target):
            # Never the ambient kubeconfig's current context.
            source = sandbox_kubeconfig() or os.path.expanduser("~/.kube/config")
        elif not isinstance(source, str) or is_text(source):
            source = pulumi.Output.secret(source)
        return kubernetes.Provider(
            name,
            kubeconfig=source,
            context=target.context if target else cluster.context or (None if kubeconfig else cluster.name),
            # Constant, so that new credentials replace nothing. `bind` does the real check.
            cluster_identifier="trainstack",
            # Ownership is checked first, and an object that a killed `up` made must be taken up again.
            upsert_existing_objects=True,
            enable_secret_mutable=True,
            enable_config_map_mutable=True,
            opts=pulumi.ResourceOptions(parent=parent, depends_on=needs),
        )
