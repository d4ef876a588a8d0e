"""The row of Trainer 2.4 against its real controller. `make trainer-2.4` runs this, and CI does not."""

import json
import random
import time
from collections import Counter

import builders
from builders import API, GPU, job, mpi_spec, replicated, runtime, runtime_spec, train_job
from rehearsal import Rehearsal, eventually, nodes_of
from trainstack.kube import pods, quantity
from trainstack.runs import platform
from trainstack.runs.live_job import with_runtimes
from trainstack.sandbox import operators
from trainstack.sandbox.pins import program_for
from trainstack.schedulers import coscheduling
from trainstack.schedulers.kueue import names as kueue_names
from trainstack.schedulers.volcano import names as volcano_names
from trainstack.trainer import model, policies
from trainstack.trainer.releases import RELEASES

CASES = 400
JOB_SETS = ("jobset.x-k8s.io/v1alpha2", "JobSet")
PLAN = builders.plan(builders.cluster())


def sometimes(rng, chance, **keys):
    return keys if rng.random() < chance else {}


def random_resources(rng):
    amounts = {"cpu": rng.choice(["500m", "3"]), **sometimes(rng, 0.6, **{GPU: rng.randint(1, 4)})}
    amounts |= sometimes(rng, 0.5, memory=f"{rng.randint(1, 9)}Gi")
    return dict.fromkeys(rng.choice([["limits"], ["requests", "limits"]]), amounts)


def random_stage(rng, name, step):
    container = {"resources": random_resources(rng), **sometimes(rng, 0.2, ports=[{"containerPort": 8080}])}
    pod = sometimes(rng, 0.1, resourceClaims=[{"name": "card", "resourceClaimTemplateName": "card"}])
    container["resources"] |= sometimes(rng, 0.8 if pod else 0.02, claims=[{"name": "card"}])
    pod |= sometimes(rng, 0.01, workloadRef={"name": "a", "podGroup": "b"})
    return replicated(
        name,
        step,
        container=container,
        pod=pod,
        spec=sometimes(rng, 0.3, parallelism=rng.randint(1, 3)),
        **sometimes(rng, 0.25, replicas=rng.choice([0, 1, 2, 2, 2, 3])),
    )


def random_runtime(rng):
    policy = rng.choice(["torch", "mpi", "mpi", "jax", "xgboost", "flux", None, None])
    stages, settings = [random_stage(rng, "node", "trainer")], {}
    if policy == "mpi":
        stages = [random_stage(rng, "node", None), random_stage(rng, "launcher", "trainer")]
        settings = {"runLauncherAsNode": rng.random() < 0.5}
        settings |= sometimes(rng, 0.3, numProcPerNode=rng.randint(0, 4))
    if rng.random() < 0.3:
        name = rng.choice(["model-initializer", "model-initializer", "cache", "c" * 20, "c" * 21])
        stages.insert(0, random_stage(rng, name, name if name.endswith("initializer") else None))
    ml_policy = {**({policy: settings} if policy else {}), **sometimes(rng, 0.3, numNodes=rng.randint(1, 4))}
    spec = runtime_spec(*stages, policy=ml_policy)
    if not policy and rng.random() < 0.3:
        del spec["mlPolicy"]
    gangs = [{"volcano": {}}, {"coscheduling": {}}] * 9
    gangs += [{"volcano": {}, "coscheduling": {}}, {"coscheduling": {"scheduleTimeoutSeconds": -1}}]
    return spec | sometimes(rng, 0.7, podGroupPolicy=rng.choice(gangs))


def patch_of(pod):
    stages = [{"name": "node", "template": {"spec": {"template": {"spec": pod}}}}]
    template = {"spec": {"replicatedJobs": stages}}
    return [{"manager": "example.com/me", "trainingRuntimeSpec": {"template": template}}]


def random_patch(rng):
    toleration = {"operator": rng.choice(["Equal", "Exists"]), **sometimes(rng, 0.8, key="gpu")}
    toleration |= sometimes(rng, 0.3, value="yes") | sometimes(rng, 0.2, tolerationSeconds=5)
    mounts = [{"name": "shm", "mountPath": rng.choice(["", "/a", "/b"])}]
    container = {"name": "node", "resources": random_resources(rng)} | sometimes(
        rng, 0.3, volumeMounts=mounts
    )
    pod = sometimes(rng, 0.4, tolerations=[toleration]) | sometimes(rng, 0.6, containers=[container])
    return patch_of({"schedulerName": "another", **pod})


def random_case(rng, number):
    variable = rng.choice(["LR", "LR", "PRTE_MCA_plm_ssh_args", "PET_NNODES"])
    trainer = {
        **sometimes(rng, 0.7, numNodes=rng.choice([-1, 0, *[1, 2, 4, 6, 11, 12] * 4])),
        **sometimes(rng, 0.2, numProcPerNode=rng.randint(0, 6)),
        **sometimes(rng, 0.5, image="example.com/own:2"),
        **sometimes(rng, 0.3, env=[{"name": variable, "value": "1"}]),
        **sometimes(
            rng, 0.5, resourcesPerNode=random_resources(rng) | sometimes(rng, 0.05, claims=[{"name": "card"}])
        ),
    }
    spec = {"runtimeRef": {"name": f"rt-{number}"}, **sometimes(rng, 0.85, trainer=trainer)}
    spec |= sometimes(rng, 0.3, runtimePatches=random_patch(rng))
    name = f"job-{number}-".ljust(rng.randint(42, 50) if rng.random() < 0.15 else 10, "x")
    return (
        runtime(random_runtime(rng), f"rt-{number}"),
        builders.manifest(API, "TrainJob", name, {"namespace": "default"}, spec=spec),
    )


def create(cluster, *objects):
    """Create those of the objects that the cluster takes."""
    text = "\n".join(map(json.dumps, objects))
    return cluster.run("kubectl", "create", "--validate=strict", "-f", "-", input=text, fails=None)


def by_name(objects):
    return {each["metadata"]["name"]: each for each in objects}


def traits(node):
    ports = {port["containerPort"] for port in node.get("ports", ())}
    return pods.dig(node, "resources", "claims"), 8080 in ports


def as_built(job_set, group):
    stages = []
    for stage in job_set["spec"]["replicatedJobs"]:
        pod = stage["template"]["spec"]["template"]["spec"]
        node = pods.named(pod["containers"], "node") or {}
        env = {each["name"]: each.get("value", "") for each in node.get("env", ()) if "valueFrom" not in each}
        counts = (stage["replicas"], stage["template"]["spec"]["parallelism"])
        stages.append((counts, pods.pod_requests(pod), env, node.get("image"), traits(node)))
    return stages, group and (group["spec"].get("minMember", 0), nonzero(group["spec"].get("minResources")))


def nonzero(written):
    return {name: nanos for name, nanos in quantity.parse_all(written).items() if nanos}


def as_predicted(build):
    stages = []
    for each in build.pod_sets:
        node = each.node or {}
        image = (node and build.gets_image(each) and build.asked("image")) or node.get("image")
        stages.append(((each.replicas, each.count), each.requests, each.env, image, traits(node)))
    group = build.pod_group
    return stages, group and (group.min_member, nonzero(quantity.spell_all(group.min_resources)))


def test_generated_jobs_are_built_as_predicted(start_sandbox):
    box = start_sandbox([], ["volcano", "coscheduling"], trainer="2.4")
    # Only what Trainer writes is compared, so no pods need be made.
    box._layout.daemon("kube-controller-manager").stop()
    cluster, rng = Rehearsal(box), random.Random(24)
    cases = [random_case(rng, number) for number in range(CASES)]
    output = create(cluster, *(each for each, _ in cases), runtime())
    assert "/rt created" in output, output
    cluster.submit(train_job("first", {"namespace": "default"}))
    create(cluster, *(each for _, each in cases))
    accepted = cluster.jobs()
    reports = [builders.check(*case, version="2.4").jobs[0].report for case in cases]
    wrong = [
        (report.name, [str(finding) for finding in report.findings], case)
        for report, case in zip(reports, cases, strict=True)
        if report.accepted != (report.name in accepted)
    ]
    assert not wrong

    expected = {report.name for report in reports if report.accepted and report.verdict != "never"}
    eventually(lambda: expected <= by_name(cluster.list(*JOB_SETS)).keys(), pause=2)
    time.sleep(3)  # a PodGroup may follow its JobSet
    job_sets = by_name(cluster.list(*JOB_SETS))
    groups = by_name(
        [*cluster.list(volcano_names.API, "PodGroup"), *cluster.list(coscheduling.API, "PodGroup")]
    )
    seen = Counter()
    for report, case in zip(reports, cases, strict=True):
        if job_set := job_sets.get(report.name):
            build = model.predict(RELEASES["2.4"], *case)
            built, predicted = as_built(job_set, groups.get(report.name)), as_predicted(build)
            if built != predicted:
                wrong.append((report.name, build.policy, built, predicted))
            seen.update(["built", build.policy or "plain", *(["PodGroups"] if build.pod_group else [])])
    print(f"\n{CASES} cases, {sum(report.accepted for report in reports)} accepted: {dict(seen)}")
    assert not wrong
    assert seen.keys() >= {*policies.POLICIES, "plain", "PodGroups"}
    box.down()


def test_what_is_planned_runs_and_resumes(start_sandbox, tmp_path):
    """Trainer deletes its own PodGroup while a job is suspended, and must leave ours."""
    box = start_sandbox(nodes_of(PLAN), ["volcano", "kueue"], trainer="2.4")
    stack, small = Rehearsal(box, tmp_path), {"numNodes": 2, "resourcesPerNode": {GPU: 1}}
    staged = mpi_spec(launcher={"dependsOn": [{"name": "node", "status": "Ready"}]})
    runtimes = {"torch": {"recipe": "torch"}, "mpi": {"recipe": "mpi"}, "staged": {"spec": staged}}
    runtimes = {name: {**each, "pool": "h100"} for name, each in runtimes.items()}
    data = builders.cluster("volcano", "2.4", runtimes=runtimes)
    data["jobs"] = {name: job(runtime=name, **small) for name in runtimes}
    stack.started(data)

    def groups():
        """Those named after a job. Volcano makes others, for pods outside a gang."""
        return by_name(stack.list(volcano_names.API, "PodGroup", "research")).keys() & runtimes.keys()

    planned = builders.plan(data).jobs.values()
    ours = {each.run.pod_group["metadata"]["name"] for each in planned if each.run.pod_group}
    every = groups()
    assert set() < ours < every
    for suspend, wanted in ((True, ours), (False, every)):
        data["jobs"] = {name: each | {"suspend": suspend} for name, each in data["jobs"].items()}
        stack.write(data).up()
        eventually(lambda wanted=wanted: groups() == wanted, seconds=30, describe=groups)
    for name in runtimes:
        stack.running(name, 2)
        stack.end(name)
    stack.destroy()

    data = builders.cluster("kueue", "2.4", runtimes=runtimes)
    data["jobs"] = {f"queued-{name}": job(runtime=name, **small) for name in ("torch", "mpi")}
    stack.started(data)
    box.down()


def test_the_queue_never_starts_a_job_with_a_new_patch_field(start_sandbox):
    planned = builders.plan(builders.cluster("kueue", "2.4"))
    box = start_sandbox(nodes_of(planned), ["kueue"], trainer="2.4")
    cluster = Rehearsal(box)
    cluster.apply(*planned.manifests)
    patches = {
        "renamed": {"schedulerName": "default-scheduler"},
        "resized": {"containers": [{"name": "node", "resources": {"requests": {"cpu": "1"}}}]},
        "sound": {"nodeSelector": {"pool": "h100"}},
    }
    queued = {"namespace": "research", "labels": {kueue_names.QUEUE_LABEL: "default"}}
    for name, pod in patches.items():
        spec = {"runtimeRef": {"name": "torch"}, "runtimePatches": patch_of(pod)}
        cluster.submit(train_job(name, queued, spec, numNodes=1))
    cluster.running("sound", 1)
    time.sleep(5)
    assert [name for name in patches if cluster.pods(name)] == ["sound"]
    box.down()


def upgrade_in_place(box, cluster):
    """What the chart does: the new CRDs, and then the new controllers."""
    layout = box._layout
    for name in ("jobset", "trainer"):
        layout.daemon(name).stop()
        for crd in operators.crds_of(program_for(name, "2.4"), "", ""):
            cluster.run(
                "kubectl", "apply", "--server-side", "--force-conflicts", "-f-", input=json.dumps(crd)
            )
    operators.start(layout, {}, "2.4", first_time=False)
    operators.wait(layout)


def test_the_jobs_that_are_said_to_be_stranded_are(start_sandbox):
    box = start_sandbox(nodes_of(PLAN), trainer="2.3")
    cluster, small = Rehearsal(box), {"resources": {"limits": {"cpu": "100m"}}}
    plain = replicated(container=small)
    runtimes = {
        "torch": runtime_spec(plain),
        "bare": runtime_spec(plain),
        "port": runtime_spec(replicated(container={**small, "ports": [{"containerPort": 8080}]})),
        "mpi": mpi_spec(worker={"container": small}, launcher={"container": small}),
    }
    cluster.apply(*(runtime(spec, name) for name, spec in runtimes.items()))
    wanted = {}
    for name in runtimes:
        for state in ("held", "running"):
            spec = {"runtimeRef": {"name": name}, "suspend": state == "held"}
            spec |= {"trainer": None} if name == "bare" else {}
            cluster.submit(train_job(f"{name}-{state}", {"namespace": "default"}, spec))
            wanted[f"{name}-{state}"] = state == "running"
    eventually(lambda: len(cluster.list(*JOB_SETS)) == len(wanted))
    live = with_runtimes(cluster.jobs().values(), cluster.list(API, "ClusterTrainingRuntime"))
    stranded = {each.name for each in live if platform.why_stranded(each, RELEASES["2.3"], RELEASES["2.4"])}
    assert {"mpi-held", "mpi-running"} <= stranded < wanted.keys()

    upgrade_in_place(box, cluster)
    for name, each in cluster.jobs().items():
        cluster.api.patch(each, {"spec": {"suspend": wanted[name]}})

    def stuck():
        job_sets = by_name(cluster.list(*JOB_SETS))
        return {name for name in wanted if job_sets[name]["spec"]["suspend"] != wanted[name]}

    def refused():
        events = cluster.list("v1", "Event", "default")
        return {each["involvedObject"]["name"] for each in events if "denied" in each.get("message", "")}

    eventually(
        lambda: stuck() == stranded == refused(), seconds=30, describe=lambda: (stuck(), stranded, refused())
    )
    box.down()


def test_up_refuses_to_strand_a_job(start_sandbox, tmp_path):
    stack = Rehearsal(start_sandbox(nodes_of(PLAN), trainer="2.3"), tmp_path)
    data = builders.cluster("none", runtime={"recipe": "mpi"}, jobs={"ring": job(numNodes=2)})
    before = stack.started(data)["ring"]
    data["trainer"]["version"] = "2.4"
    stack.write(data)
    lines = (tmp_path / "stacks/cluster.yaml").read_text().splitlines()
    number = next(number for number, line in enumerate(lines, 1) if "2.4" in line)
    for output in (stack.pulumi("preview", fails=True), stack.up(fails=True)):
        assert "upgrade-strands-job" in output
        assert f"cluster.yaml:{number}:" in output
    stack.write(data | {"allowStop": [stack.token("ring")]}).up()
    stack.write(data).up()
    assert stack.identity("ring") == before
    stack.end("ring")
    stack.destroy()
