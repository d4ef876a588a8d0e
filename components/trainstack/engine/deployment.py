"""Check a plan against the cluster, and register it only if nothing is wrong."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pulumi

from trainstack.engine import node_pools, platform
from trainstack.engine.applier import Applier
from trainstack.engine.connection import Connection, rehearsing
from trainstack.engine.hooks import Hooks
from trainstack.engine.inputs import Inputs
from trainstack.engine.workloads import Workloads
from trainstack.findings import Finding, Invalid, Manifest
from trainstack.kube.objects import manifest, reference
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.output.as_text import printable
from trainstack.plan import JobPlan, Plan, Source
from trainstack.runs import history, submission
from trainstack.runs import platform as compared
from trainstack.runs.consent import Consent
from trainstack.runs.submission import Submission
from trainstack.spec import revision

#: Warnings and notes beyond these are left to `trainstack plan`.
_MOST_LOGGED = 30


@contextmanager
def as_run_errors() -> Iterator[None]:
    """A RunError prints no traceback. It also fails the program, so that Pulumi deletes nothing."""
    try:
        yield
    except Invalid as error:
        raise pulumi.RunError(printable(str(error))) from None
    except Unreachable as error:
        raise pulumi.RunError(f"cannot read the cluster, so every job counts as running: {error}") from None
    except OSError as error:
        raise pulumi.RunError(f"cannot read {error.filename}: {error.strerror}") from None


def summary(job: JobPlan) -> dict[str, Any]:
    report = job.report
    return {
        "namespace": job.namespace,
        "pods": report.pods,
        "gpus": report.gpus,
        "queue": report.queue,
        "pool": job.pool,
    }


class Deployment:
    def __init__(
        self, name: str, plan: Plan, source: Source, given: Inputs, opts: pulumi.ResourceOptions | None
    ) -> None:
        """Reads the cluster, and registers nothing."""
        self._name, self._plan, self._source, self._inputs = name, plan, source, given
        consent = Consent.of(f"stack:{pulumi.get_project()}/{pulumi.get_stack()}/{name}", plan.spec)
        if any(pool.spec.node_group for pool in plan.pools.values()) and not rehearsing():
            # A missing extra must fail before anything is registered.
            node_pools.sdk(plan.spec.cluster)
        self._connection = Connection(plan.spec.cluster)
        self._reader = Reader(self._connection.api)
        snapshot = self._reader.snapshot([*history.queries(plan, consent), *compared.queries(plan, consent)])
        self.history = history.read(plan, consent, snapshot)
        awaits_others = bool(opts and opts.depends_on)
        self.platform = compared.compare(plan, self.history, snapshot, awaits_others=awaits_others)

    def judge(self, findings: Iterable[Finding]) -> None:
        """Raises Invalid on any error, and logs the rest."""
        located = list(dict.fromkeys(map(self._source.locate, findings)))
        if errors := [finding for finding in located if finding.severity == "error"]:
            raise Invalid(errors)
        shown = [finding for finding in located if finding.rule not in self._plan.spec.ignore]
        for finding in sorted(shown, key=lambda finding: finding.severity != "warning")[:_MOST_LOGGED]:
            (pulumi.log.warn if finding.severity == "warning" else pulumi.log.info)(printable(str(finding)))

    def _secrets(self, owner: tuple[str, str], namespaces: Iterable[str]) -> list[Manifest]:
        """The Secrets for a job's or a runtime's secret Outputs, without their data."""
        wanted = namespaces if owner in self._inputs.secrets else ()
        return [manifest("v1", "Secret", revision.secret_name(owner), namespace=each) for each in wanted]

    def submissions(self, jobs: Sequence[JobPlan]) -> list[Submission]:
        """Compare the jobs with the cluster."""
        plan, past = self._plan, self.history
        secrets = [next(iter(self._secrets(("jobs", job.name), [job.namespace])), None) for job in jobs]
        pairs = list(zip(jobs, secrets, strict=True))
        snapshot = self._reader.snapshot(
            q for job, secret in pairs for q in submission.queries(plan, job, past, secret)
        )
        return [submission.compare(plan, job, past, self.platform, snapshot, secret) for job, secret in pairs]

    def shared_runtime(self, name: str, *, has_submitted_job: bool) -> compared.SharedRuntime:
        """Compare a runtime with the cluster."""
        plan = self._plan
        secrets = self._secrets(("runtimes", name), history.namespaces(plan))
        snapshot = self._reader.snapshot(compared.runtime_queries(plan, name, secrets))
        return compared.compare_runtime(
            plan, name, self.history, snapshot, secrets, has_submitted_job=has_submitted_job
        )

    def start(self, root: pulumi.Resource, parents: platform.Parents) -> Workloads:
        """Register the platform, and return what registers runtimes and jobs on it."""
        name, connection = self._name, self._connection
        connection.bind(name, root)
        provider = connection.provider(name, root, self._inputs.kubeconfig)
        hooks = Hooks(name, connection, self.history)
        hooks.outdated |= {reference(live): live for live in self.platform.outdated}
        for namespace in self.history.rebuilt:
            hooks.rebuild_record(namespace)
        applier = Applier(name, root, self.history.consent.owner, provider, hooks, self._inputs)
        return Workloads(applier, self._plan, platform.register(applier, self._plan, parents))
