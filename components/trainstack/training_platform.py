"""A whole cluster from one cluster file, or from a mapping of the same shape."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi

from trainstack import collector
from trainstack.args import PlatformArgs
from trainstack.engine import arguments, internals
from trainstack.engine.arguments import ComponentCall, JobSummary, as_run_errors, summary
from trainstack.engine.deployment import Deployment
from trainstack.engine.inputs import Inputs
from trainstack.plan import plan_source
from trainstack.spec import source


class TrainingPlatform(pulumi.ComponentResource):
    """The pools, operators, teams, queues, runtimes and jobs of one cluster."""

    jobs: dict[str, JobSummary]
    """By job, where it runs and how large it is."""
    job_names: dict[str, pulumi.Output[str]]
    """By job, its name. A resource that takes it depends on the TrainJob."""
    namespace_names: dict[str, pulumi.Output[str]]
    """By team, its namespace. A resource that takes it depends on the Namespace."""
    provider: pulumi.ProviderResource
    """The Kubernetes provider, for resources of your own on the same cluster."""

    def __init__(
        self,
        name: str,
        spec: str | os.PathLike[str] | PlatformArgs,
        *,
        kubeconfig: pulumi.Input[str | Mapping[str, Any]] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """Check everything, against the live cluster too, and only then register the first resource.

        :param name: The component's name, which marks the objects as this stack's.
        :param spec: The path of a cluster file, or a mapping of the same shape.
        :param kubeconfig: Overrides the spec's, for a cluster that another resource makes.
        :param opts: Pulumi's options. A Kubernetes provider among them chooses the cluster.
        """
        with as_run_errors(), collector.paused():
            inputs = Inputs()
            read = _read(spec, kubeconfig, inputs, opts)
            deployment = Deployment(
                name, lambda renames: plan_source(read, renames=renames), read, inputs, opts
            )

            super().__init__("trainstack:index:TrainingPlatform", name, None, opts)
            deployment.register_platform(self, {})
            plan, comparison, workloads = deployment.plan, deployment.comparison, deployment.workloads
            for runtime, shared in comparison.runtimes.items():
                workloads.runtimes.shared(runtime, shared, self)
            is_protected = internals.is_protected(self) or bool(opts and opts.retain_on_delete)
            workloads.use_archive(deployment.archive(is_protected=is_protected))
            self.job_names = deployment.pipeline.register(list(comparison.jobs.values()), self)
            deployment.finish(self)
        self.jobs = {job.key: summary(job) for job in plan.planned}
        self.namespace_names = {team: workloads.namespace_name(team) for team in plan.spec.teams}
        self.provider = workloads.provider
        self.register_outputs({})


def _read(
    spec: object, kubeconfig: object, inputs: Inputs, opts: pulumi.ResourceOptions | None
) -> source.Source:
    """Read the spec, with the cluster that the other arguments choose."""
    call = ComponentCall()
    if isinstance(spec, Mapping):
        read = source.of_mapping(inputs.resolve(spec), call.origin)
    elif isinstance(spec, str | os.PathLike):
        read = source.read(Path(spec))
    else:
        message = f"expected a cluster file or a mapping, found {type(spec).__name__}"
        raise call.error(("spec",), message, "pass a path, or a dict with Outputs at its leaves")
    cluster = read.data.get("cluster")
    if kubeconfig is not None and isinstance(cluster, dict):
        cluster["kubeconfig"] = inputs.resolve(kubeconfig, ("cluster", "kubeconfig"))
    arguments.follow_provider(cluster, opts, inputs, call)
    return read
