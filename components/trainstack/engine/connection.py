"""The cluster that a stack is bound to."""

import getpass
import os
from contextlib import suppress

import pulumi
import pulumi_kubernetes as kubernetes

from trainstack.engine.arguments import engine_environment
from trainstack.engine.internals import is_mocked, wait
from trainstack.findings import Manifest
from trainstack.kube import admission_policy
from trainstack.kube.names import NOT_KNOWN
from trainstack.live.api import Api, find_target, sandbox_kubeconfig
from trainstack.live.kubeconfig import Target
from trainstack.live.snapshot import Unreachable
from trainstack.spec.cluster import ClusterSpec
from trainstack.spec.source import is_kubeconfig_text

_SYSTEM_NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kube-system"}}
#: As a provider's `kubeconfig`, has it look where kubectl does. For None, the SDK would store KUBECONFIG's value.
_AMBIENT = ""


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
        source = self._source(kubeconfig)
        if not isinstance(source, str) or is_kubeconfig_text(source):
            source = pulumi.Output.secret(source)
        return kubernetes.Provider(
            name,
            kubeconfig=source,
            # Never the ambient kubeconfig's current context.
            context=target.context if target else cluster.context or (None if kubeconfig else cluster.name),
            # Constant, so that new credentials replace nothing. `bind` does the real check.
            cluster_identifier="trainstack",
            # Ownership is checked first, and an object that a killed `up` made must be taken up again.
            upsert_existing_objects=True,
            enable_secret_mutable=True,
            enable_config_map_mutable=True,
            opts=pulumi.ResourceOptions(parent=parent, depends_on=needs),
        )

    def _source(self, given: pulumi.Output[str] | None) -> pulumi.Input[str]:
        """Choose the provider's `kubeconfig`.

        Pulumi stores it, and a `refresh` on any machine takes it from the state. So it says no more than the
        program does, unless the provider would then find another cluster or user than the guards have.
        """
        stated, target = self._cluster.kubeconfig, self._target
        if not target:
            return sandbox_kubeconfig() or given or stated or _AMBIENT
        if target.is_ambient and _shares_environment():
            return _AMBIENT
        if target.path and (stated or in_sandbox()):
            return _as_provider_reads(target.path)
        # The provider takes no list of files. Under a sandbox, a real cluster's text never gets this far.
        return (given or stated) if stated and is_kubeconfig_text(stated) else target.text


def _shares_environment() -> bool:
    """Whether the provider looks for a kubeconfig where the program does.

    It need not: a program may set KUBECONFIG for itself, or run inside the Automation API's caller.
    """
    theirs = engine_environment()
    return theirs is not None and all(
        theirs.get(key) == os.environ.get(key) for key in ("KUBECONFIG", "HOME")
    )


def _as_provider_reads(path: str) -> str:
    """Keep a leading `~/` if the provider expands it alike: to the account's home, whatever HOME says."""
    expanded = os.path.expanduser(path)
    # A container's user may have no account.
    with suppress(KeyError, OSError):
        if path.startswith("~/") and os.path.expanduser(f"~{getpass.getuser()}{path[1:]}") == expanded:
            return path
    return expanded
