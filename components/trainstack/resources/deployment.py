"""Check a plan against the cluster, and register it only if nothing is wrong."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pulumi

from trainstack.core.findings import Finding, Invalid, Manifest
from trainstack.core.runs import Consent
from trainstack.live.api import Unreachable
from trainstack.live.survey import Submission, Survey, borrowed
from trainstack.output.as_text import printable
from trainstack.planning import JobPlan, Plan, Source
from trainstack.resources import node_pools, platform
from trainstack.resources.applier import Applier
from trainstack.resources.connection import Connection, rehearsing
from trainstack.resources.hooks import Hooks
from trainstack.resources.inputs import Inputs
from trainstack.resources.workloads import Workloads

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
        owner = f"stack:{pulumi.get_project()}/{pulumi.get_stack()}/{name}"
        self._consent = Consent(owner, set(plan.spec.allow_stop), set(plan.spec.adopt), borrowed(plan))
        if any(pool.spec.node_group for pool in plan.pools.values()) and not rehearsing():
            # A missing extra must fail before anything is registered.
            node_pools.sdk(plan.spec.cluster)
        self._connection = Connection(plan.spec.cluster)
        awaits = bool(opts and opts.depends_on)
        self.survey = Survey(self._connection.api, self._consent, plan, awaits_others=awaits)

    def judge(self, findings: Iterable[Finding]) -> None:
        """Raises Invalid on any error, and logs the rest."""
        located = list(dict.fromkeys(map(self._source.locate, findings)))
        if errors := [finding for finding in located if finding.severity == "error"]:
            raise Invalid(errors)
        for finding in [f for f in located if f.rule not in self._plan.spec.ignore][:_MOST_LOGGED]:
            (pulumi.log.warn if finding.severity == "warning" else pulumi.log.info)(printable(str(finding)))

    def job_findings(self, job: JobPlan, submission: Submission) -> list[Finding]:
        """That a job which is over could not start today is no fault."""
        findings = submission.findings + ([] if submission.is_over else job.findings)
        if ("jobs", job.name) in self._inputs.secrets and not submission.job:
            findings += self.survey.secret(("jobs", job.name), [job.namespace])
        return findings

    def shared_runtime(self, name: str) -> tuple[Manifest | None, list[Finding]]:
        held, findings = self.survey.shared_runtime(name)
        spec = self._plan.spec
        if ("runtimes", name) in self._inputs.secrets and spec.manage == "all":
            findings += self.survey.secret(("runtimes", name), sorted(set(map(spec.namespace, spec.teams))))
        return held, findings

    def start(self, root: pulumi.Resource, parents: platform.Parents) -> Workloads:
        """Register the platform, and return what registers runtimes and jobs on it."""
        name, connection = self._name, self._connection
        connection.bind(name, root)
        provider = connection.provider(name, root, self._inputs.kubeconfig)
        hooks = Hooks(name, connection, self._consent, self.survey.outdated)
        applier = Applier(name, root, self._consent.owner, provider, hooks, self._inputs)
        return Workloads(applier, self._plan, platform.register(applier, self._plan, parents))
