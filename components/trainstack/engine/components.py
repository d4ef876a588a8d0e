"""The public components. Keyword arguments are the cluster file's keys, in snake_case or as they are there."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pulumi
from pydantic import BaseModel, ValidationError

from trainstack.engine.deployment import Deployment, as_run_errors, summary
from trainstack.engine.inputs import Inputs
from trainstack.findings import Invalid, KeyPath, has_errors
from trainstack.plan import Planner, Source, plan_source
from trainstack.runs import reruns
from trainstack.spec import source, validation
from trainstack.spec.cluster import PoolSpec, TeamSpec
from trainstack.spec.jobs import JobSpec, RuntimeSpec

M = TypeVar("M", bound=BaseModel)


class _Call:
    """Where a component was constructed. It stands in for a YAML document, so that findings name that line."""

    def __init__(self) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"].startswith("trainstack."):
            frame = frame.f_back
        self.line = frame.f_lineno
        self.origin = (os.path.relpath(frame.f_code.co_filename), self)


def _validate(model: type[M], path: KeyPath, settings: Any, call: _Call) -> M:
    try:
        return model.model_validate(settings, by_name=True)
    except ValidationError as error:
        located = Source(origins={(): call.origin})
        raise Invalid(map(located.locate, validation.findings_of(error, model, path))) from None


class TrainingPlatform(pulumi.ComponentResource):
    """A whole cluster: `spec` is the path of a cluster file, or a mapping of the same shape.

    `kubeconfig` overrides the spec's, for one that another resource makes.
    """

    #: By job: its namespace, pods, gpus, queue and pool.
    jobs: dict[str, dict[str, Any]]

    def __init__(
        self,
        name: str,
        spec: str | os.PathLike[str] | Mapping[str, Any],
        *,
        kubeconfig: pulumi.Input[Any] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        with as_run_errors():
            given = Inputs()
            if isinstance(spec, Mapping):
                read = Source(given.resolve(spec), {(): _Call().origin}, from_python=True)
            else:
                read = source.read(Path(spec))
            if kubeconfig is not None and isinstance(read.data.get("cluster"), dict):
                read.data["cluster"]["kubeconfig"] = given.resolve(kubeconfig, ("cluster", "kubeconfig"))
            plan = plan_source(read)
            if has_errors(plan.platform_findings):
                raise Invalid(finding for finding in plan.findings if finding.severity == "error")
            deployment = Deployment(name, plan, read, given, opts)
            jobs = list(plan.jobs.values())
            submissions = list(zip(jobs, deployment.submissions(jobs), strict=True))
            in_use = {job.spec.runtime for job, each in submissions if job.spec and each.is_submitted}
            runtimes = {
                each: deployment.shared_runtime(each, has_submitted_job=each in in_use)
                for each in plan.runtimes
            }
            findings = plan.platform_findings + deployment.platform.findings
            findings += reruns.refuse_removals(plan, deployment.history)
            findings += (finding for shared in runtimes.values() for finding in shared.findings)
            findings += (finding for _, each in submissions for finding in each.findings)
            deployment.judge(findings)

            super().__init__("trainstack:index:TrainingPlatform", name, None, opts)
            workloads = deployment.start(self, {})
            for runtime, shared in runtimes.items():
                workloads.runtime(runtime, shared, self)
            for job, submission in submissions:
                workloads.job(job, submission, self)
            workloads.keep_unretained_claims(deployment.platform, self)
        self.jobs = {job.name: summary(job) for job in plan.jobs.values()}
        self.register_outputs({})


class GpuPool(pulumi.ComponentResource):
    """A pool of like nodes, with or without GPUs. Its node group is made once a Scheduler takes it."""

    def __init__(self, name: str, *, opts: pulumi.ResourceOptions | None = None, **settings: Any) -> None:
        self.name, self._call = name, _Call()
        with as_run_errors():
            self._spec = _validate(
                PoolSpec, ("pools", name), Inputs().resolve(settings, ("pools", name)), self._call
            )
        super().__init__("trainstack:index:GpuPool", name, None, opts)
        self.register_outputs({})


class Team(pulumi.ComponentResource):
    """A namespace and a share of the pools. Its objects are made once a Scheduler takes it."""

    def __init__(self, name: str, *, opts: pulumi.ResourceOptions | None = None, **settings: Any) -> None:
        self.name, self._call = name, _Call()
        with as_run_errors():
            self._spec = _validate(
                TeamSpec, ("teams", name), Inputs().resolve(settings, ("teams", name)), self._call
            )
        self.namespace = self._spec.namespace or name
        super().__init__("trainstack:index:Team", name, None, opts)
        self.register_outputs({})


class Scheduler(pulumi.ComponentResource):
    """The operators and queues that share `pools` among `teams` on one cluster.

    `settings` are the keys of the cluster file's `scheduler`, and its other top-level keys such as
    `trainer`, `operators` and `allow_stop`.
    """

    def __init__(
        self,
        name: str,
        *,
        cluster: Mapping[str, Any],
        pools: Sequence[GpuPool],
        teams: Sequence[Team],
        opts: pulumi.ResourceOptions | None = None,
        **settings: Any,
    ) -> None:
        keys = ("kind", "version", "priorities", "pods_ready_timeout")
        scheduler = {key: settings.pop(key) for key in keys if key in settings}
        parts: dict[tuple[str, str], GpuPool | Team] = {("pools", pool.name): pool for pool in pools}
        parts |= {("teams", team.name): team for team in teams}
        with as_run_errors():
            self._inputs = Inputs()
            data = self._inputs.resolve({**settings, "cluster": cluster, "scheduler": scheduler})
            data |= {"pools": {p.name: p._spec for p in pools}, "teams": {t.name: t._spec for t in teams}}
            origins: dict[KeyPath, Any] = {(): _Call().origin}
            self._source = Source(
                data, origins | {path: part._call.origin for path, part in parts.items()}, from_python=True
            )
            spec, findings, broken = validation.validate(self._source)
            try:
                self._planner = Planner(spec, self._source, broken)
            except Invalid as error:
                raise Invalid(map(self._source.locate, error.findings)) from None
            self._deployment = Deployment(name, self._planner.plan, self._source, self._inputs, opts)
            self._deployment.judge(
                findings + self._planner.plan.platform_findings + self._deployment.platform.findings
            )
            super().__init__("trainstack:index:Scheduler", name, None, opts)
            self._workloads = self._deployment.start(self, parts)
        self.register_outputs({})

    def _declare(self, model: type[M], path: tuple[str, str], settings: Mapping[str, Any]) -> M:
        call = _Call()
        if self._source.origins.setdefault(path, call.origin) is not call.origin:
            raise pulumi.RunError(
                f"{call.origin[0]}:{call.line}: {'.'.join(path)} is declared twice; rename one"
            )
        return _validate(model, path, self._inputs.resolve(settings, path), call)


class TrainingRuntime(pulumi.ComponentResource):
    """A recipe or a spec of your own, placed on a pool and published as a ClusterTrainingRuntime."""

    def __init__(
        self,
        name: str,
        *,
        scheduler: Scheduler,
        pool: GpuPool,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Any,
    ) -> None:
        self.name, self._scheduler = name, scheduler
        deployment = scheduler._deployment
        with as_run_errors():
            spec = scheduler._declare(RuntimeSpec, ("runtimes", name), {**settings, "pool": pool.name})
            findings = scheduler._planner.add_runtime(name, spec)
            if name not in scheduler._planner.plan.runtimes:
                raise Invalid(findings)
            # Its jobs are yet to be declared, so any run of the stack's may be one of them.
            shared = deployment.shared_runtime(name, has_submitted_job=any(deployment.history.runs.values()))
            deployment.judge(shared.findings)
            super().__init__("trainstack:index:TrainingRuntime", name, None, opts)
            scheduler._workloads.runtime(name, shared, self)
        self.register_outputs({})


class TrainJob(pulumi.ComponentResource):
    """One job of a team, on a runtime pinned for it."""

    namespace: str
    pods: int
    gpus: int
    queue: str | None
    pool: str

    def __init__(
        self,
        name: str,
        *,
        team: Team,
        runtime: TrainingRuntime,
        opts: pulumi.ResourceOptions | None = None,
        **settings: Any,
    ) -> None:
        scheduler = runtime._scheduler
        deployment = scheduler._deployment
        with as_run_errors():
            spec = scheduler._declare(
                JobSpec, ("jobs", name), {**settings, "team": team.name, "runtime": runtime.name}
            )
            job = scheduler._planner.add_job(name, spec)
            [submission] = deployment.submissions([job])
            deployment.judge(submission.findings)
            super().__init__("trainstack:index:TrainJob", name, None, opts)
            scheduler._workloads.job(job, submission, self)
        self.name = name
        vars(self).update(outputs := summary(job))
        self.register_outputs(outputs)
