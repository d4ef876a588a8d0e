"""From a declared job to its run: size the runtime, then add the storage, the files and the command."""

import posixpath
from dataclasses import dataclass

from trainstack.clouds import nvlink
from trainstack.findings import Finding, KeyPath, Manifest
from trainstack.kube import names
from trainstack.plan import rules, workspaces
from trainstack.plan.result import DeclaredJob, Plan
from trainstack.plan.run import Run, render_run
from trainstack.runtimes import interruptions, launch, sizing, storage
from trainstack.runtimes.files import Bundle
from trainstack.runtimes.local_files import FilesEntry, LocalFiles
from trainstack.runtimes.sizing import Runtime, Sized, Sizer
from trainstack.schedulers.platform import Destination, Platform
from trainstack.schedulers.protocol import BatchScheduler
from trainstack.spec.jobs import JobSpec, PodOptions
from trainstack.spec.source import Source


@dataclass(frozen=True, slots=True)
class Rendered:
    """A job's run, with what the steps on the way to it have made and found."""

    run: Run
    #: The job's, with plain volumes in place of `workspaceOf`.
    spec: JobSpec
    runtime: Runtime
    sized: Sized
    destination: Destination
    bundle: Bundle | None
    launch_findings: list[Finding]
    #: What is wrong with its files and its claims.
    storage_findings: list[Finding]
    #: What is wrong with its `workspaceOf` volumes, which are left out.
    unmounted: list[Finding]


class Renderer:
    """Renders one plan's jobs. Those that are alike share their sizing and their files."""

    def __init__(self, plan: Plan, platform: Platform, scheduler: BatchScheduler, source: Source) -> None:
        """`platform` has the teams under the names that the scheduler knows them by."""
        self._plan, self._platform, self._scheduler = plan, platform, scheduler
        self._source = source
        self._sizer, self._local_files = Sizer(), LocalFiles()

    def job(self, job: DeclaredJob, declared: JobSpec, runtime: Runtime, patches: list[Manifest]) -> Rendered:
        """Render a job, whose spec is `declared`. `patches` are the conformed podSpecs of its runtime and itself."""
        revision = self._plan.renames.revision(job.namespace, job.name, declared)
        destination = self._destination(job, declared, runtime)
        spec, unmounted = workspaces.resolve(self._plan, job, declared, destination.nodes)
        sized = self._sizer.size(runtime, spec, patches)
        stored = storage.of_job(
            sized.spec,
            runtime.declared,
            spec,
            {names.FOR_JOB: job.name, names.REVISION: revision},
            namespace=job.namespace,
            nodes=destination.nodes,
            downloads=sizing.downloads(runtime, spec),
            default_size=runtime.base.workspace_size,
        )
        bundle, unshipped = self.bundle(
            stored.spec, {("runtimes", runtime.name): runtime.declared, job.path: spec}
        )
        cluster, conditions = self._platform.spec.cluster, self._scheduler.interruption_conditions
        started = launch.of_job(runtime, job.path, spec, stored.spec, cluster, conditions)
        run = render_run(
            self._platform,
            self._scheduler,
            runtime,
            destination,
            spec,
            revision,
            started,
            stored.claims,
            bundle,
        )
        of_storage = [*unshipped, *rules.under(job.path, stored.findings)]
        return Rendered(
            run, spec, runtime, sized, destination, bundle, started.findings, of_storage, unmounted
        )

    def _destination(self, job: DeclaredJob, spec: JobSpec, runtime: Runtime) -> Destination:
        pool, nodes = runtime.pool, spec.num_nodes or runtime.num_nodes
        topology = spec.topology or runtime.declared.topology or nvlink.default_topology(pool, nodes)
        queue = self._plan.renames.queue_name(spec.team)
        lost_node = interruptions.lost_node_seconds(runtime, spec)
        return Destination(
            pool, nodes, topology, job.name, queue, job.namespace, spec.priority, spec.preemptible, lost_node
        )

    def bundle(
        self, spec: Manifest, owners: dict[KeyPath, PodOptions]
    ) -> tuple[Bundle | None, list[Finding]]:
        """Read the `files` of a runtime and then of its job, whose entries win."""
        entries = {
            posixpath.normpath(mount_path) + "/" * mount_path.endswith("/"): FilesEntry(
                source,
                self._source.folder_of((*path, "files", mount_path, "path")),
                (*path, "files", mount_path),
            )
            for path, options in owners.items()
            for mount_path, source in (options.files or {}).items()
        }
        if not entries:
            return None, []
        latest_first = list(reversed(owners.values()))
        setup = next((each.setup for each in latest_first if each.setup is not None), "")
        image = next((each.files_image for each in latest_first if each.files_image), None)
        # A setup such as `pip install -e .` writes beside the code.
        bundle = self._local_files.bundle(entries, is_writable=bool(setup.strip()), image=image)
        if isinstance(bundle, Finding):
            return None, [bundle]
        local = iter(bundle.mounts)
        places = [
            (entry.origin, next(local).path if entry.source.path else posixpath.normpath(mount_path))
            for mount_path, entry in entries.items()
        ]
        return bundle, list(rules.file_mounts(spec, places))
