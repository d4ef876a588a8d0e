"""Refuse what is too large: parts that multiply to more than fits in memory, volumes, and single objects."""

from collections.abc import Iterator, Sequence, Set
from math import prod

from trainstack import limits
from trainstack.analysis.rules.validity import OBJECT_TOO_LARGE
from trainstack.clouds.pool import Pool
from trainstack.findings import Finding, Invalid, KeyPath
from trainstack.kube.documents import INPUT_LIMIT
from trainstack.kube.objects import MOST_BYTES, Identity, excess_size, identity, json_bytes, stored_bytes
from trainstack.kube.pods import dig
from trainstack.plan.result import DeclaredJob, JobPlan, Plan
from trainstack.runtimes.files import Bundle
from trainstack.runtimes.recipes import Base
from trainstack.runtimes.sizing import Runtime
from trainstack.schedulers.platform import Platform
from trainstack.spec.jobs import PodOptions, RuntimeSpec
from trainstack.spec.source import Source
from trainstack.trainer import templates

_SPLIT = "split the jobs among several stacks, fetch code with `git`, or move large values into the image or a volume"
#: A job's keys that can reach each of its replicatedJobs.
_FOR_PODS = {"pod_spec", "pod_labels", "pod_annotations", "volumes", "env_from", "image_pull_secrets"}
#: About what a runtime's list of files takes for each.
_BYTES_FOR_A_FILE = 100
_BYTES_FOR_AN_ENTRY = len('{"name":,"value":}')


class SizeLimits:
    """Adds up what a plan will hold, before that is made. Each method raises Invalid past a limit."""

    def __init__(self, platform: Platform, source: Source) -> None:
        self._source, self._teams = source, max(len(platform.spec.teams), 1)
        self._bytes = 0
        self._runtime_count = 0
        self._runtime_bytes: dict[str, int] = {}
        self._config_maps: set[Identity] = set()

        pools = platform.spec.pools
        kinds = len({name for pool in platform.pools.values() for name in pool.allocatable} - {"pods"})
        quotas = {"teams": self._teams, "pools": len(pools), "kinds of resource": max(kinds, 1)}
        self._limit_product(("teams",), quotas, limits.QUOTAS)
        self._limit_runtimes(("runtimes",), len(platform.spec.runtimes))
        if (nodes := sum(pool.nodes for pool in pools.values())) > limits.NODES:
            message = f"the pools have {nodes:,} nodes together; a cluster may have {limits.NODES:,}"
            raise self._refusal(("pools",), message, "lower `nodes`")

    def add_runtime(self, path: KeyPath, declared: RuntimeSpec, base: Base, pool: Pool) -> None:
        """Count a runtime, of which each team may get a copy."""
        # A program adds its runtimes one call at a time.
        self._runtime_count += 1
        self._limit_runtimes(path, self._runtime_count)
        of_pod = _of_keys(declared, declared.model_fields_set - {"spec"}) + json_bytes(
            [pool.selector, pool.taints]
        )
        size = json_bytes(base.spec) + of_pod * len(templates.jobs(base.spec))
        self._add(path, self._teams + 1, size, "a copy of this runtime for each team")

    def add_runtime_files(self, path: KeyPath, declared: RuntimeSpec, bundle: Bundle) -> None:
        """Count a runtime's `files`, which each of its teams gets."""
        teams = self._teams if declared.teams is None else len(declared.teams)
        size = _of_content(bundle) + _of_listing(bundle)
        self._add((*path, "files"), teams, size, "a copy of these files for each team")

    def add_jobs(self, plan: Plan, jobs: Sequence[DeclaredJob]) -> None:
        """Count the jobs of one entry, each with its runtime."""
        job = jobs[0].spec
        if job and (runtime := plan.runtimes.get(job.runtime)):
            if job.runtime not in self._runtime_bytes:
                self._runtime_bytes[job.runtime] = json_bytes(runtime)
            size = self._runtime_bytes[job.runtime] + _of_keys(job, job.model_fields_set - _FOR_PODS)
            if for_pods := job.model_fields_set & _FOR_PODS:
                size += _of_keys(job, for_pods) * len(templates.jobs(runtime["spec"]))
            self._add(jobs[0].path, len(jobs), size, "the jobs up to here, each with its runtime")

    def add_job_files(self, job: JobPlan, bundle: Bundle | None) -> None:
        """Count a job's `files`, which the jobs of one shape share."""
        if not (bundle and job.run.files):
            return
        size = _of_listing(bundle) if job.spec.files else 0
        if identity(job.run.files[0]) not in self._config_maps:
            self._config_maps.add(identity(job.run.files[0]))
            size += _of_content(bundle)
        self._add((*job.path, "files"), 1, size, "the files of the jobs up to here")

    def _add(self, path: KeyPath, copies: int, size: int, what: str) -> None:
        self._bytes += copies * size
        if self._bytes > limits.MANIFEST_BYTES:
            most = limits.MANIFEST_BYTES >> 20
            message = f"the manifests pass {most} MiB with {what}; this adds {copies:,} x {size:,} bytes"
            raise self._refusal(path, message, _SPLIT)

    def _limit_runtimes(self, path: KeyPath, count: int) -> None:
        self._limit_product(path, {"teams": self._teams, "runtimes": count}, limits.TEAM_RUNTIMES)

    def _limit_product(self, path: KeyPath, factors: dict[str, int], most: int) -> None:
        if (product := prod(factors.values())) > most:
            listed = " x ".join(f"{count:,} {noun}" for noun, count in factors.items())
            message = f"{listed} make {product:,}; a cluster may have {most:,}"
            raise self._refusal(path, message, "join or remove some")

    def _refusal(self, path: KeyPath, message: str, remedy: str) -> Invalid:
        return Invalid([self._source.locate(INPUT_LIMIT.at(path, message, remedy))])


def too_many_volumes(runtime: Runtime, path: KeyPath, job: PodOptions | None = None) -> Iterator[Finding]:
    """Refuse more volumes than the limit, from whichever keys of a runtime and its job. Ours are not counted."""
    own_pods = templates.pod_specs({"spec": runtime.base.spec}) if runtime.declared.spec else ()
    # Entries of one name, or of one mount path, are merged.
    volumes = set(max(map(_volume_names, own_pods), key=len, default=()))
    place = path
    for options in filter(None, (runtime.declared, job)):
        given = {
            "volumes": options.volumes or (),
            "files": options.files or (),
            "podSpec": _volume_names(options.pod_spec),
        }
        volumes.update(*given.values())
        key = max(given, key=lambda key: len(given[key]))
        place = (*path, key) if given[key] else path
    if len(volumes) > limits.VOLUMES:
        message = f"the pods have {len(volumes):,} volumes, `files` included; they may have {limits.VOLUMES}"
        yield INPUT_LIMIT.at(place, message, "mount fewer, or one that holds the others as folders")


def _volume_names(pod: object) -> list[str]:
    listed = dig(pod, "volumes")
    return [str(dig(each, "name")) for each in listed] if isinstance(listed, list) else []


def oversized_platform(plan: Plan) -> Iterator[Finding]:
    """Refuse a team's object or a queue that the cluster could not store."""
    places = [(("teams", team), objects) for team, objects in plan.teams.items()]
    for path, objects in (*places, (("scheduler",), plan.queues)):
        for each in objects:
            if (size := stored_bytes(each)) > MOST_BYTES:
                message = excess_size(f"{each['kind']} {each['metadata']['name']}", size)
                yield OBJECT_TOO_LARGE.at(path, message, "list fewer groups, pools or labels")


def _of_keys(options: PodOptions, keys: Set[str]) -> int:
    """The size of some keys. An entry of a map, such as a variable, becomes an object of its own."""
    values = [getattr(options, key) for key in keys]
    return json_bytes(values) + _BYTES_FOR_AN_ENTRY * sum(
        len(each) for each in values if isinstance(each, dict)
    )


def _of_content(bundle: Bundle) -> int:
    # Base64 takes four bytes for three.
    return len(bundle.packed) * 4 // 3 if bundle.is_packed else sum(mount.size for mount in bundle.mounts)


def _of_listing(bundle: Bundle) -> int:
    return 0 if bundle.is_packed else _BYTES_FOR_A_FILE * sum(len(mount.files) for mount in bundle.mounts)
