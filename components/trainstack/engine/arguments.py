"""What a component takes, with its options, and gives back. Each error in its arguments names the line of its call."""

import asyncio
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, Generic, TypedDict, TypeVar

import pulumi
import yaml
from pydantic import BaseModel, ValidationError

from trainstack.engine.inputs import Inputs
from trainstack.engine.internals import is_mocked, wait
from trainstack.findings import Invalid, KeyPath, dotted
from trainstack.kube.names import NOT_KNOWN
from trainstack.live.snapshot import Unreachable
from trainstack.output.as_text import printable
from trainstack.plan import JobPlan
from trainstack.spec import validation
from trainstack.spec.source import INVALID_VALUE, Source, is_kubeconfig_text

M = TypeVar("M", bound=BaseModel)

#: For a program in another language, which has no frame here: its file, and the document of its call.
CALLER: ContextVar[tuple[str, Any] | None] = ContextVar("caller", default=None)
#: The words of a `pulumi` command that leaves out steps which the program asks for.
_PARTIAL = {"--target", "-t", "--target-replace", "--exclude", "destroy", "refresh"}


@contextmanager
def as_run_errors() -> Iterator[None]:
    """Turn our errors into a RunError, which prints no traceback and keeps Pulumi from deleting anything."""
    try:
        yield
    except Invalid as error:
        raise pulumi.RunError(printable(str(error))) from None
    except Unreachable as error:
        raise pulumi.RunError(f"cannot read the cluster, so every job counts as running: {error}") from None
    except OSError as error:
        raise pulumi.RunError(f"cannot read {error.filename}: {error.strerror}") from None


class ComponentCall:
    """Where a component was constructed.

    It stands in for a YAML document, so that findings name that line.
    """

    def __init__(self, path: KeyPath = ()) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("trainstack."):
            frame = frame.f_back
        #: Where a cluster file would have what the call declares.
        self.path = path
        self.line = frame.f_lineno
        self.origin = CALLER.get() or (os.path.relpath(frame.f_code.co_filename), self)

    def error(self, keys: KeyPath, message: str, remedy: str) -> Invalid:
        """Make the error for one of the call's arguments."""
        finding = INVALID_VALUE.at((*self.path, *keys), message, remedy)
        return Invalid([Source(origins={(): self.origin}).locate(finding)])

    def require(self, keys: KeyPath, value: object, component: type) -> None:
        """Refuse an argument that is not a component of that class, such as its name."""
        if not isinstance(value, component):
            message = f"expected a {component.__name__}, found {type(value).__name__}"
            raise self.error(keys, message, f"pass the {component.__name__} itself")

    def parse(self, model: type[M], settings: Mapping[str, Any], inputs: Inputs) -> M:
        """Await the Outputs among the keyword arguments, and validate them as the model."""
        try:
            return model.model_validate(inputs.resolve(settings, self.path), by_name=True)
        except ValidationError as error:
            locate = Source(origins={(): self.origin}).locate
            raise Invalid(
                map(locate, validation.findings_of(error, model, self.path, by_name=True))
            ) from None

    def add_to(self, source: Source) -> None:
        """Make the call the origin of its path, which no other call may have."""
        if source.origins.setdefault(self.path, self.origin) is not self.origin:
            raise self.error((), f"{dotted(self.path)} is declared twice", "rename one")


class Part(Generic[M]):
    """The checked arguments of a component whose resources a Scheduler registers later."""

    def __init__(
        self,
        model: type[M],
        path: tuple[str, str],
        settings: Mapping[str, Any],
        opts: pulumi.ResourceOptions | None,
    ) -> None:
        self.path, self.call, self.inputs, self.opts = path, ComponentCall(path), Inputs(), opts
        self.inputs.note_options(path, opts)
        with as_run_errors():
            self.spec = self.call.parse(model, settings, self.inputs)


class JobSummary(TypedDict):
    """Where a job runs, and how large it is."""

    namespace: str
    """The namespace of its team."""
    pods: int
    """The pods of its gang."""
    gpus: int
    """The GPUs of its gang."""
    queue: str | None
    """The queue that it waits in, if the scheduler has queues."""
    pool: str
    """The pool that it runs on; where it may fall back, all of its pools, as in `reserved,spot`."""


def summary(job: JobPlan) -> JobSummary:
    """Summarise a planned job."""
    report = job.report
    return JobSummary(
        namespace=job.namespace,
        pods=report.pods,
        gpus=report.gpus,
        queue=report.queue,
        pool=job.made_for.all_names,
    )


def name_output(name: str, resources: Iterable[pulumi.Resource]) -> pulumi.Output[str]:
    """Make an Output of a name, so that whatever takes it depends on the resources.

    It is known at once and in previews too: an unknown value would count as an edit of a job that takes it.
    """
    return pulumi.Output(set(resources), asyncio.sleep(0, name), asyncio.sleep(0, True))


def is_partial_operation() -> bool:
    """Tell whether the `pulumi` that runs the program has been told to leave out steps, as by `--target`."""
    return not _PARTIAL.isdisjoint(_command_line())


def has_saved_plan() -> bool:
    """Tell whether the `pulumi` that runs the program saves a plan of the update, or is bound by one."""
    return not _command_line().isdisjoint(("--save-plan", "--plan", "--strict"))


def is_update() -> bool:
    """Tell whether the program is known to run for an `up` or a preview. That may also be a stack's name."""
    return not _command_line().isdisjoint(("up", "update", "preview"))


def is_destroy() -> bool:
    """Tell whether the program is known to run for a `pulumi destroy`. That may also be a stack's name."""
    return "destroy" in _command_line() and not is_update()


@cache
def _command_line() -> frozenset[str]:
    """The words of the `pulumi` that runs the program; none if it is not found.

    The engine tells a program nothing of its options. So that no run depends on these, they never allow a deletion.
    """
    words = _of_ancestor("pulumi", "cmdline") or ()
    return frozenset(word.partition("=")[0] for word in words)


def engine_environment() -> Mapping[str, str] | None:
    """The variables that Pulumi starts its plugins with; None if no `pulumi` has started the program."""
    # The language host is such a plugin. It also has what the engine has set since its own start, as from ESC.
    found: Mapping[str, str] | None = _of_ancestor("pulumi(-language.*)?", "environ")
    return found


def _of_ancestor(name: str, attribute: str) -> Any:
    """Read an attribute of the nearest parent process whose name matches. None if there is none to read."""
    if is_mocked():
        return None
    import psutil

    with suppress(psutil.Error):
        for each in psutil.Process().parents():
            if re.fullmatch(name, each.name().removesuffix(".exe")):
                return getattr(each, attribute)()
    return None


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
    # The SDK gives a provider without a kubeconfig this machine's KUBECONFIG, which is our default too.
    if kubeconfig and (kubeconfig != os.environ.get("KUBECONFIG") or is_kubeconfig_text(kubeconfig)):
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
    if not kubeconfig or not is_kubeconfig_text(kubeconfig):
        return None
    try:
        return str(yaml.safe_load(kubeconfig)["current-context"])
    except (yaml.YAMLError, LookupError, TypeError):
        return None
