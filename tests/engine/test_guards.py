"""The guards' decisions on a made-up cluster. tests/sandbox/test_guarantees.py puts them to the real engine."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from threading import Event
from types import SimpleNamespace

import pulumi
import pytest

from builders import API, GPU, cluster, job, manifest, plan
from made_up_cluster import COMPLETE, OWNER, Objects, compared
from trainstack.engine import hooks, waiting
from trainstack.engine.guards import Guards
from trainstack.engine.waiting import Goal
from trainstack.kube import names
from trainstack.live.reader import Reader
from trainstack.live.snapshot import Unreachable
from trainstack.runs import claims, earlier_releases, platform
from trainstack.runs.dependents import dependents
from trainstack.runs.history import History
from trainstack.runs.live_job import LiveJob
from trainstack.runs.permissions import Permissions
from trainstack.runs.program import Program
from trainstack.schedulers.volcano import names as volcano_names
from trainstack.spec import revision
from trainstack.spec.jobs import JobSpec
from trainstack.status import diagnosis, observation


def submitted(owner=OWNER, data=None, **status):
    """The record as the second release kept it, the pinned runtime and the TrainJob of job sft."""
    run = plan(data or cluster(jobs={"sft": job()})).jobs["sft"].run
    for each in (run.runtime, run.job):
        each["metadata"]["annotations"][names.OWNER] = owner
    recorded = earlier_releases.anchor(owner, "research") | {"data": {f"sft.{run.revision}": "1"}}
    run.runtime["metadata"]["annotations"][names.SPEC_HASH] = revision.digest(run.runtime["spec"])
    return recorded, run.runtime, run.job | {"status": status}


def permissions(allow_stop=(), adopt=()):
    return Permissions(OWNER, allow_stop, adopt)


TOKEN = LiveJob(submitted()[2]).token


@pytest.mark.parametrize(
    ("live", "jobs", "allowed", "expected"),
    [
        (submitted(), {"sft": job()}, permissions(), set()),
        (submitted(), {"sft": job(numNodes=2)}, permissions(), {"stops-unfinished-job"}),
        (submitted(), {"sft": job(numNodes=2)}, permissions([TOKEN]), set()),
        (submitted(), {}, permissions(), {"stops-unfinished-job"}),
        (submitted(**COMPLETE), {}, permissions(), set()),
        (submitted(**COMPLETE), {"sft": job(numNodes=2)}, permissions(), {"reruns-finished-job"}),
        (submitted(**COMPLETE), {"sft": job(numNodes=2, run=2)}, permissions(), set()),
        (submitted(**COMPLETE), {"renamed": job()}, permissions(), {"reruns-finished-job"}),
        (submitted()[:1], {"sft": job()}, permissions(), {"job-cleaned-up"}),
        (submitted()[:1], {"sft": job(numNodes=2)}, permissions(), {"reruns-finished-job"}),
        (submitted("stack:other"), {"sft": job()}, permissions(), {"owned-by-another"}),
        (submitted("stack:other"), {"sft": job()}, permissions(adopt=["stack:other"]), set()),
        (submitted("stack:other"), {}, permissions(adopt=["stack:other"]), set()),
    ],
)
def test_what_is_refused(live, jobs, allowed, expected):
    found = compared(cluster(jobs=jobs, allowStop=list(allowed.allow_stop), adopt=list(allowed.adopt)), *live)
    assert {f.rule for f in found.findings} == expected


def submission(data, *live, **options):
    return compared(data, *live, **options).jobs["sft"]


SECRET = {"KEY": {"name": revision.secret_name(("runtimes", "torch")), "key": "k"}}
RUNNING = {"jobsStatus": [{"name": "node", "ready": 1}]}


@pytest.mark.parametrize(
    ("section", "edit", "reason"),
    [
        ("pools", {"taints": ["new=taint:NoSchedule"]}, "has the taint new=taint"),
        ("pools", {"labels": {"pool": "other"}}, "lacks the label pool=h100"),
        ("pools", {"allocatable": {"cpu": 48, "memory": "1000Gi", GPU: 8}}, "too little cpu"),
        ("runtimes", {"secretEnv": {}}, "secret KEY is gone"),
        ("pools", {"taints": []}, None),
        ("runtimes", {"maxRestarts": 9}, None),
    ],
)
def test_a_job_must_still_be_able_to_start_on_its_earlier_runtime(section, edit, reason):
    def data():
        return cluster(runtime={"recipe": "torch", "secretEnv": SECRET}, jobs={"sft": job()})

    edited = data()
    edited[section]["h100" if section == "pools" else "torch"] |= edit
    for state, severity in (({}, "error"), (RUNNING, "warning")):
        [finding] = submission(edited, *submitted(data=data(), **state)).findings
        if reason:
            assert (finding.rule, finding.severity) == ("strands-unfinished-job", severity)
            assert reason in finding.message
        else:
            assert finding.rule == "stays-on-earlier-runtime"
    assert not submission(edited, *submitted(data=data(), **COMPLETE)).findings


class Preceded(Program):
    def precedes(self, path):
        return True


def test_a_namespace_that_the_stack_does_not_make_must_exist():
    data = cluster(team={"createNamespace": False})
    assert [f.rule for f in compared(data).findings] == ["platform-missing"]
    assert not compared(data, manifest("v1", "Namespace", "research")).findings
    assert not compared(data, program=Preceded()).findings


def test_a_teams_stack_needs_the_platform_only_to_submit():
    data = cluster("none", manage="jobs", jobs={"sft": job()})
    assert [f.message for f in submission(data).findings] == ["Namespace/research does not exist"]
    data["scheduler"]["kind"] = "kueue"
    assert not compared(data | {"jobs": {}}).findings
    assert not submission(data, *submitted(**COMPLETE)).findings


def test_a_cleaned_up_run_of_an_adopted_stack_is_yet_to_be_recorded():
    found = submission(cluster(jobs={"sft": job()}, adopt=["stack:other"]), submitted("stack:other")[0])
    assert (found.new, found.entry.name) == (None, "sft")


@pytest.mark.parametrize("live", [submitted(**COMPLETE), submitted()[:1]])
def test_a_finished_job_does_not_run_again_in_its_teams_new_namespace(live):
    data = cluster(team={"namespace": "other"}, jobs={"sft": job()})
    assert [f.rule for f in submission(data, *live).findings] == ["reruns-finished-job"]
    data["jobs"]["sft"]["run"] = 2
    assert not submission(data, *live).findings


def test_a_secret_of_someone_elses_is_not_overwritten():
    theirs = manifest("v1", "Secret", "sft-job-secrets", {"namespace": "research"})
    program = Program()
    program.has_secret = lambda owner: owner == ("jobs", "sft")
    found = submission(cluster(jobs={"sft": job()}), theirs, program=program)
    assert [f.rule for f in found.findings] == ["owned-by-another"]


def test_an_adopted_job_gets_no_pod_group():
    data = cluster(jobs={"sft": job(initializer={"model": {"storageUri": "hf://org/model"}})})
    theirs = manifest(
        API, "TrainJob", "sft", {"namespace": "research"}, spec={"runtimeRef": {"name": "stock"}}
    )
    found = submission(data | {"adopt": ["TrainJob/research/sft"]}, theirs)
    assert (found.kept.job.manifest, found.kept.run.pod_group) == (theirs, None)


@pytest.fixture
def bound(monkeypatch):
    """Calls a hook as the engine would, while registrations take up the event loop's own threads."""
    monkeypatch.setattr(pulumi, "ResourceHook", lambda name, action, options: action)
    monkeypatch.setattr(pulumi, "ErrorHook", lambda name, action: action)

    def bind(api, allowed=None):
        history = History(allowed or permissions(), {}, {})
        return hooks.Hooks("p", SimpleNamespace(require=lambda: api), history, None, parts=[], scopes=[None])

    async def call(hook, inputs):
        loop, answered = asyncio.get_running_loop(), Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, answered.wait)
        try:
            await asyncio.wait_for(hook(SimpleNamespace(old_inputs=inputs, new_inputs=None, urn="urn")), 5)
        finally:
            answered.set()

    return bind, lambda hook, inputs: asyncio.run(call(hook, inputs))


def test_a_namespace_that_a_team_still_uses_is_let_go(bound):
    marks = {names.OWNER: OWNER, names.FOR_NAMESPACE: "research"}
    namespace = manifest("v1", "Namespace", "research", {"annotations": marks})
    (bind, call), api = bound, Objects(namespace, *submitted())
    with pytest.raises(pulumi.RunError, match="would stop a run"):
        call(bind(api).guard, namespace)
    made = bind(api, Permissions(OWNER, (), (), unowned_namespaces={"research"}))
    call(made.guard, namespace)
    # The made-up cluster can delete nothing.
    call(made.delete_namespace, namespace)


def test_a_namespace_is_kept_if_an_api_group_does_not_answer(bound, capsys):
    class Degraded(Objects):
        def contents(self, namespace):
            yield manifest("v1", "ServiceAccount", "default")
            raise Unreachable("GET /apis/metrics.k8s.io/v1beta1: 503")

    namespace = manifest("v1", "Namespace", "research", {"annotations": {names.OWNER: OWNER}})
    bind, call = bound
    call(bind(Degraded(namespace)).delete_namespace, namespace)
    assert "kept: cannot tell whether it is empty: GET /apis/metrics" in capsys.readouterr().out


def waiter_of(api):
    return waiting.Waiter(SimpleNamespace(require=lambda: api))


def wait_for_start(**options):
    asyncio.run(waiter_of(Objects()).wait("research", "sft", Goal("start", 60, **options)))


def test_requests_do_not_grow_with_the_waiting_jobs(monkeypatch):
    class Finishing(Objects):
        """Is out of reach at the first reading, and has every job complete at the third."""

        def list(self, api_version, kind, namespace=None, **selectors):
            requests.append(kind)
            if kind != "TrainJob":
                return []
            if requests.count(kind) == 1:
                raise Unreachable("down")
            return [
                each | {"status": COMPLETE if requests.count(kind) > 2 else {}} for each in self.manifests
            ]

    async def wait_for_all(count):
        named = {"namespace": "research", "uid": "1"}
        jobs = [manifest(API, "TrainJob", f"j{index}", named, spec={}) for index in range(count)]
        waiter = waiter_of(Finishing(*jobs))
        await asyncio.gather(
            *(waiter.wait("research", each["metadata"]["name"], Goal("finish", 60)) for each in jobs)
        )

    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0.01)
    for count in (1, 500):
        requests = []
        asyncio.run(wait_for_all(count))
        assert requests.count("TrainJob") == 3
        assert len(requests) <= 3 * 8


def test_waiting_outlasts_a_passing_refusal(monkeypatch):
    refused = diagnosis.Status("stuck", "refused", "no")
    states = iter([refused, diagnosis.Status("running"), refused])
    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0)
    monkeypatch.setattr(waiting, "status_of", lambda seen, name: next(states))
    wait_for_start()
    monkeypatch.setattr(waiting, "_REFUSAL_SECONDS", -1)
    with pytest.raises(pulumi.RunError, match="did not start: it is stuck"):
        wait_for_start()


def test_waiting_outlasts_a_webhook_that_is_down(monkeypatch):
    down = diagnosis.Status(
        "stuck", "refused", 'failed calling webhook "mjobset.kb.io": x509: unknown authority'
    )
    states = iter([down, diagnosis.Status("running"), down])
    monkeypatch.setattr(waiting, "_POLL_SECONDS", 0)
    monkeypatch.setattr(waiting, "_REFUSAL_SECONDS", -1)
    monkeypatch.setattr(waiting, "status_of", lambda seen, name: next(states))
    wait_for_start()
    monkeypatch.setattr(waiting, "_OUTAGE_SECONDS", -1)
    with pytest.raises(pulumi.RunError, match="failed calling webhook"):
        wait_for_start()


def test_waiting_does_not_quote_a_secret_image(monkeypatch):
    monkeypatch.setattr(waiting, "status_of", lambda seen, name: diagnosis.Status("failed", "", "swordfish"))
    with pytest.raises(pulumi.RunError, match=r"it is failed\. See `kubectl"):
        wait_for_start(hides_details=True)


def state_of(*live, suspend=False, **pod_status):
    named = {"namespace": "research", "uid": "1"}
    labelled = named | {"labels": {"jobset.sigs.k8s.io/jobset-name": "sft"}}
    api = Objects(
        manifest(API, "TrainJob", "sft", named, spec={"suspend": suspend}),
        manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "sft", named, spec={}),
        manifest("v1", "Pod", "sft-0", labelled, status=pod_status),
        *live,
    )
    found = diagnosis.status_of(observation.read(Reader(api), "research"), "sft")
    return found.state, found.cause


@pytest.mark.parametrize(("used", "expected"), [("16", ("queued", "queue")), ("8", ("stuck", "capacity"))])
def test_status_tells_a_full_volcano_queue_from_a_full_cluster(used, expected):
    needs = {"queue": "q", "minResources": {GPU: "8"}}
    group = manifest(volcano_names.API, "PodGroup", "sft", {"namespace": "research"}, spec=needs)
    figures = {"spec": {"capability": {GPU: "16"}}, "status": {"allocated": {GPU: used}}}
    queue = manifest(volcano_names.API, "Queue", "q", **figures)
    unplaced = {"type": "PodScheduled", "status": "False", "message": "pod group is not ready"}
    assert state_of(group, queue, phase="Pending", conditions=[unplaced]) == expected


@pytest.mark.parametrize(
    ("queue", "active", "reserved", "expected"),
    [
        ("team", True, "False", diagnosis.Status("queued", "queue", "no quota")),
        ("team", True, "True", diagnosis.Status("starting")),
        ("team", False, "False", diagnosis.Status("suspended")),
        ("trainstack-suspended", True, "False", diagnosis.Status("suspended")),
    ],
)
def test_status_reads_a_held_jobs_workload(queue, active, reserved, expected):
    def labelled(key, value):
        return {"namespace": "research", "uid": "1", "labels": {f"kueue.x-k8s.io/{key}": value}}

    conditions = [{"type": "QuotaReserved", "status": reserved, "message": "no quota"}]
    body = {"spec": {"active": active}, "status": {"conditions": conditions}}
    api = Objects(
        manifest(API, "TrainJob", "sft", labelled("queue-name", queue), spec={"suspend": True}),
        manifest("kueue.x-k8s.io/v1beta2", "Workload", "w", labelled("job-uid", "1"), **body),
    )
    assert diagnosis.status_of(observation.read(Reader(api), "research"), "sft") == expected


def test_status_shows_a_suspension_that_did_not_take():
    fault = {"reason": "TrainJobResourcesCreationFailed", "involvedObject": {"uid": "1"}}
    event = manifest("v1", "Event", "e", {"namespace": "research"}, **fault)
    assert state_of(event, suspend=True, phase="Running") == ("stuck", "refused")


def guards(*live):
    return Guards("p", SimpleNamespace(require=lambda: Objects(*live)), permissions())


@pytest.mark.parametrize("queues", ["volcano", "kueue"])
@pytest.mark.parametrize("scheduler", ["volcano", "kueue", "none"])
def test_a_queue_outlasts_only_the_jobs_of_its_own_scheduler(queues, scheduler):
    queue = plan(cluster(queues)).queues[-1]
    queue["metadata"]["annotations"][names.OWNER] = OWNER
    guard = guards(queue, *submitted(data=cluster(scheduler, jobs={"sft": job()})))
    with pytest.raises(pulumi.RunError, match="would stop") if queues == scheduler else nullcontext():
        guard.removal(queue, "urn")


def test_a_local_queue_outlasts_only_the_jobs_that_name_it():
    data = cluster("kueue", jobs={"sft": job()})
    live = [LiveJob(submitted(data=data)[2])]
    local = [queue for queue in plan(data).queues if queue["kind"] == "LocalQueue"]
    assert [queue["metadata"]["name"] for queue in local if dependents(queue, live)] == ["research"]


GROUP = {"scalingConfig": {"minSize": 2, "maxSize": 8}, "launchTemplate": {"version": "1"}, "__defaults": []}


@pytest.mark.parametrize(
    ("new", "disturbs"),
    [
        (None, True),
        (GROUP | {"launchTemplate": {"version": "2"}}, True),
        (GROUP | {"scalingConfig": {"minSize": 2, "maxSize": 4}}, True),
        (GROUP | {"scalingConfig": {"minSize": 4, "maxSize": 16}, "__defaults": ["x"]}, False),
    ],
)
def test_a_pool_with_a_running_job_can_only_grow(new, disturbs):
    def change(pool, *live):
        guards(*live).nodes(SimpleNamespace(name=f"p-{pool}", old_inputs=GROUP, new_inputs=new))

    change("other", *submitted())
    change("h100", *submitted(**COMPLETE))
    if disturbs:
        with pytest.raises(pulumi.RunError, match=f"(?s)pool h100.*{TOKEN}"):
            change("h100", *submitted())
    else:
        change("h100", *submitted())


def test_a_job_on_an_unknown_runtime_may_be_on_any_pool():
    theirs = manifest(API, "TrainJob", "theirs", {"namespace": "x"}, spec={"runtimeRef": {"name": "stock"}})
    with pytest.raises(pulumi.RunError, match="kubectl delete trainjob -n x theirs"):
        guards(theirs).nodes(SimpleNamespace(name="p-h100", old_inputs=GROUP, new_inputs=None))


def test_an_operator_outlasts_every_unfinished_job():
    removal = SimpleNamespace(name="p-trainer")
    guards(*submitted(**COMPLETE)).operator(removal)
    with pytest.raises(pulumi.RunError, match="removing p-trainer would stop a run"):
        guards(*submitted()).operator(removal)


def test_status_counts_restarts_and_flags_a_completion_by_eviction():
    labels = {"jobset.sigs.k8s.io/jobset-name": "sft", "jobset.sigs.k8s.io/restart-attempt": "2"}
    named, evicted = {"namespace": "research", "uid": "1"}, [{"type": "DisruptionTarget", "status": "True"}]
    for conditions, cause in (([], ""), (evicted, "evicted")):
        api = Objects(
            manifest(API, "TrainJob", "sft", named, spec={}, status=COMPLETE),
            manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "sft", named, status={"restarts": 2}),
            manifest(
                "v1",
                "Pod",
                "p",
                named | {"labels": labels},
                status={"phase": "Succeeded", "conditions": conditions},
            ),
        )
        found = diagnosis.status_of(observation.read(Reader(api), "research"), "sft")
        assert (found.state, found.cause, found.restarts) == ("complete", cause, 2)


def test_a_preview_warns_of_the_pods_that_suspend_deletes():
    data = cluster(jobs={"sft": job(suspend=True)})
    assert [f.rule for f in submission(data, *submitted(jobsStatus=[{"active": 1}])).findings] == [
        "suspend-deletes-pods"
    ]
    assert not submission(data, *submitted()).findings


@pytest.mark.parametrize(
    ("expandable", "rule"), [(True, "mounts-kept-claim"), (False, "kept-claim-unusable")]
)
def test_a_kept_claim_grows_where_its_class_allows(expandable, rule):
    def data(size):
        return cluster(jobs={"sft": job(workspace={"size": size, "storageClass": "gp3", "resume": True})})

    [claim] = plan(data("1Gi")).jobs["sft"].run.claims
    claim["metadata"]["annotations"][names.OWNER] = OWNER
    gp3 = manifest("storage.k8s.io/v1", "StorageClass", "gp3", allowVolumeExpansion=expandable)
    found = submission(data("2Gi"), claim | {"status": {"phase": "Bound"}}, gp3)
    assert [f.rule for f in found.findings] == [rule]
    assert found.new.run.claims[0]["spec"]["resources"] == {"requests": {"storage": "2Gi"}}


def test_a_hand_edit_that_cannot_be_undone_holds_back_only_updates_of_the_job():
    recorded, runtime, live = submitted()
    runtime["metadata"]["generation"] = 2
    for labels, severity in ((None, "warning"), ({"a": "b"}, "error")):
        data = cluster(runtime={"recipe": "torch", "maxRestarts": 9}, jobs={"sft": job(labels=labels)})
        found = submission(data, recorded, runtime, live)
        assert ("runtime-edited-by-hand", severity) in [(f.rule, f.severity) for f in found.findings]
        assert not found.kept.restores_runtime


def with_mpi(version="2.3", **sections):
    return cluster(version=version, runtime={"recipe": "mpi"}, jobs={"sft": job(numNodes=2)}, **sections)


def published(version):
    data = {"kubeflow_trainer_version": version}
    return manifest("v1", "ConfigMap", "kubeflow-trainer-public", {"namespace": "kubeflow-system"}, data=data)


MPI_RUN = submitted(data=with_mpi())
ALLOWED = {"allowStop": [LiveJob(MPI_RUN[2]).token]}
SWEEPS = manifest(
    "apiextensions.k8s.io/v1", "CustomResourceDefinition", "optimizationjobs.trainer.kubeflow.org"
)


@pytest.mark.parametrize(
    ("data", "live", "is_refused"),
    [
        (with_mpi("2.4"), [*MPI_RUN, published("v2.3.0")], True),
        (with_mpi("2.4"), MPI_RUN, True),
        # A failed upgrade leaves its CRDs behind.
        (with_mpi("2.4"), [*MPI_RUN, published("v2.3.0"), SWEEPS], True),
        (with_mpi("2.4"), [*MPI_RUN, published("v2.4.0")], False),
        (with_mpi("2.4"), [*MPI_RUN, published("dev"), SWEEPS], False),
        (with_mpi("2.4"), [*MPI_RUN, *platform.rehearsal_notes(plan(with_mpi("2.4")))], False),
        (with_mpi("2.3"), [*MPI_RUN, published("v2.2.1")], False),
        (with_mpi("2.4", **ALLOWED), MPI_RUN, False),
        (with_mpi("2.4", **ALLOWED), submitted("", with_mpi())[1:], True),
        (with_mpi("2.4", operators={"trainer": {"installed": True}}), MPI_RUN, False),
        (with_mpi("2.4"), submitted(data=with_mpi(), **COMPLETE), False),
        (with_mpi("2.4"), submitted(), False),
        (with_mpi("2.4"), submitted()[::2], True),
    ],
)
def test_an_upgrade_that_would_strand_a_job_is_refused(data, live, is_refused):
    found = [(f.rule, f.path) for f in compared(data, *live).findings if f.path[0] == "trainer"]
    assert found == [("upgrade-strands-job", ("trainer", "version"))] * is_refused


def with_workspace(of_runtime=None, **keys):
    return cluster(
        runtime={"recipe": "torch", "workspace": of_runtime or {"size": "5Gi"}}, jobs={"sft": job(**keys)}
    )


def claim_of(data):
    [claim] = plan(data).jobs["sft"].run.claims
    claim["metadata"]["annotations"][names.OWNER] = OWNER
    return claim


@pytest.mark.parametrize(
    ("edited", "found", "is_kept"),
    [
        (with_workspace(workspace={"disposable": True}), ["claim-turns-disposable"], False),
        (with_workspace({"size": "5Gi", "disposable": True}), ["claim-turns-disposable"], False),
        (with_workspace({"size": "5Gi", "disposable": True, "generation": 2}), [], True),
    ],
)
def test_disposable_reruns_nothing_and_reaches_only_its_own_generation(edited, found, is_kept):
    before = with_workspace()
    submission = compared(edited, *submitted(data=before, **COMPLETE), claim_of(before)).jobs["sft"]
    assert [finding.rule for finding in submission.findings] == found
    assert [claims.is_kept(claim) for claim in submission.kept.run.claims] == [is_kept]


def test_a_disposable_claim_is_not_deleted_from_under_another_run():
    first = with_workspace(workspace={"disposable": True})
    claim = claim_of(first)
    second = with_workspace(run=2, workspace={"claimName": claim["metadata"]["name"]})
    submission = compared(second, *submitted(data=first, **COMPLETE), claim).jobs["sft"]
    assert [finding.rule for finding in submission.findings] == ["kept-claim-unusable"]
    api = Objects(*submitted(data=second), claim)
    with pytest.raises(pulumi.RunError, match="would stop a run"):
        Guards("p", SimpleNamespace(require=lambda: api), permissions()).removal(claim, "urn")


@pytest.mark.parametrize("live", [submitted(**COMPLETE), submitted()])
def test_a_guard_changes_nothing(live):
    # Whether it has finished or has never started, it may go. The made-up cluster can delete nothing.
    live[2]["metadata"]["generation"], live[2]["spec"]["suspend"] = 1, True
    api = Objects(*live)
    assert Guards("p", SimpleNamespace(require=lambda: api), permissions()).removal(live[2], "urn")
    assert api.written == []


def test_a_job_is_replaced_only_as_it_was_compared():
    running, complete = submitted()[2], submitted(**COMPLETE)[2]
    guards().replacement(complete, complete)
    with pytest.raises(pulumi.RunError, match="would submit the same run again"):
        guards().replacement(complete, None)
    with pytest.raises(pulumi.RunError, match="has ended since this `up` began"):
        guards().replacement(complete, running)


def test_another_checkout_of_the_same_files_is_the_same_run():
    def revision_with(local):
        return revision.revision(JobSpec.model_validate(job(files={"/app": local})))

    assert revision_with("/home/a/repo/src") == revision_with("/ci/repo/src") != revision_with("/ci/repo/lib")
