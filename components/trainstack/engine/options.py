"""Read what a component's ResourceOptions, and the options of `pulumi` itself, mean for a deployment."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import pulumi
import yaml

from trainstack.engine.arguments import ComponentCall
from trainstack.engine.inputs import Inputs
from trainstack.engine.internals import is_mocked, wait
from trainstack.kube.names import NOT_KNOWN
from trainstack.live.kubeconfig import is_text

#: The words of a `pulumi` command that leaves out steps which the program asks for.
_PARTIAL = {"--target", "-t", "--target-replace", "--exclude", "destroy", "refresh"}


def is_partial_operation() -> bool:
    """Tell whether the `pulumi` that runs the program has been told to leave out steps, as by `--target`."""
    return not _PARTIAL.isdisjoint(_command_line())


def is_destroy() -> bool:
    """Tell whether the program is known to run for a `pulumi destroy`. That may also be a stack's name."""
    return "destroy" in _command_line() and _command_line().isdisjoint(("up", "update", "preview"))


@cache
def _command_line() -> frozenset[str]:
    """The words of the `pulumi` that runs the program; none if it is not found.

    The engine tells a program nothing of its options. So that no run depends on these, they never allow a deletion.
    """
    if is_mocked():
        return frozenset()
    import psutil

    with suppress(psutil.Error):
        for each in psutil.Process().parents():
            if each.name().removesuffix(".exe") == "pulumi":
                return frozenset(word.partition("=")[0] for word in each.cmdline())
    return frozenset()


def first_name(name: str, opts: pulumi.ResourceOptions | None) -> str:
    """Return the name that the component was made with: that of its first alias with one, else its own.

    The objects' owner, the record of runs and the hooks in Pulumi's state all hold that name.
    """
    for given in (opts and opts.aliases) or ():
        alias = wait(pulumi.Output.from_input(given).future())
        if isinstance(alias, str):
            return alias.split("::", 3)[-1]
        if isinstance(alias, pulumi.Alias) and isinstance(alias.name, str):
            return alias.name
    return name


def kubernetes_provider(opts: pulumi.ResourceOptions | None) -> pulumi.ProviderResource | None:
    """Return the Kubernetes provider that the options give or inherit, by Pulumi's order of precedence."""
    if opts is None:
        return None
    listed = opts.providers.values() if isinstance(opts.providers, Mapping) else opts.providers or ()
    for provider in (opts.provider, *listed):
        if provider and provider.package == "kubernetes":
            return provider
    return opts.parent.get_provider("kubernetes:core/v1:Namespace") if opts.parent else None


def follow_provider(
    cluster: Any, opts: pulumi.ResourceOptions | None, inputs: Inputs, call: ComponentCall
) -> None:
    """Give the spec's `cluster` the kubeconfig and context of the options' Kubernetes provider, if any.

    Objects still go through a provider of our own: new credentials must replace none of them, and those
    that a killed `up` made must be taken up again.
    """
    provider = kubernetes_provider(opts)
    if provider is None or not isinstance(cluster, dict):
        return
    if _setting(provider, "cluster"):
        message = "the Kubernetes provider sets `cluster`, so the guards cannot read what it writes to"
        raise call.error(("cluster",), message, "choose the cluster by `context` alone")
    kubeconfig = _setting(provider, "kubeconfig")
    context = _setting(provider, "context") or _context_of_text(kubeconfig)
    # This refuses a provider that only renders YAML too, since that can have neither.
    if not context and kubeconfig != NOT_KNOWN:
        message = "the Kubernetes provider names no context, so the guards cannot tell which cluster it means"
        raise call.error(("cluster",), message, "give the provider `context`, or its kubeconfig as text")
    for key, value in (("kubeconfig", kubeconfig), ("context", context)):
        own = cluster.get(key)
        if value and own and own != value and NOT_KNOWN not in (own, value):
            message = f"the Kubernetes provider has another {key}"
            raise call.error(("cluster", key), message, "give it in one place")
    if kubeconfig:
        cluster["kubeconfig"] = inputs.resolve(vars(provider)["kubeconfig"], ("cluster", "kubeconfig"))
    if context:
        cluster["context"] = context
    inputs.add_dependencies(("cluster",), [provider])


def _setting(provider: pulumi.ProviderResource, key: str) -> Any:
    """Await one of the provider's arguments. None if it was not given."""
    output = vars(provider).get(key)
    if not isinstance(output, pulumi.Output):
        return None
    # A preview calls an argument unknown also if it was not given; only the value tells the two apart.
    value = wait(output.future(with_unknowns=True))
    return NOT_KNOWN if pulumi.contains_unknowns(value) else value


def _context_of_text(kubeconfig: str | None) -> str | None:
    """Return the current context of a kubeconfig given as text. A file's can change at any time."""
    if not kubeconfig or not is_text(kubeconfig):
        return None
    try:
        return str(yaml.safe_load(kubeconfig)["current-context"])
    except (yaml.YAMLError, LookupError, TypeError):
        return None
