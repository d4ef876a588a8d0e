"""Workspaces, volumes and files: what was asked for is mounted, or refused."""

import base64
import os

import pytest

from builders import cluster, job, plan, replicated, rules, runtime_spec
from trainstack import limits
from trainstack.kube import documents, names
from trainstack.plan import plan_file
from trainstack.trainer import templates

DOWNLOAD = {"model": {"storageUri": "hf://org/model"}}
OWN_SPEC = {"spec": runtime_spec()}


def planned(runtime=None, version="2.3", **keys):
    runtime = {"recipe": "torch"} | (runtime or {}) if "spec" not in (runtime or {}) else runtime
    return plan(cluster("none", version, runtime=runtime, jobs={"sft": job(**keys)}))


def mounted_at(result, path="/workspace"):
    """For each of the job's stages, the source of the volume at the path."""
    sources = {}
    for stage in templates.jobs(result.jobs["sft"].run.runtime["spec"]):
        pod = templates.pod(stage)
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        [name] = [
            m["name"] for m in pod["containers"][0]["volumeMounts"] if m["mountPath"].rstrip("/") == path
        ]
        sources[stage["name"]] = volumes[name].get("persistentVolumeClaim", {}).get("claimName")
    return sources


@pytest.mark.parametrize("version", ["2.1", "2.2", "2.3"])
def test_every_run_that_resumes_mounts_the_same_kept_claim(version):
    for edit in ({}, {"run": 2, "workspace": {"resume": True}}, {"args": ["--more"]}):
        result = planned(version=version, initializer=DOWNLOAD, **edit)
        [claim] = result.jobs["sft"].run.claims
        assert mounted_at(result) == {"model-initializer": "sft-workspace", "node": "sft-workspace"}
        assert (claim["metadata"]["name"], claim["metadata"]["labels"]) == (
            "sft-workspace",
            {names.KEPT: "true"},
        )
        assert "volumeClaimPolicies" not in result.jobs["sft"].run.runtime["spec"]["template"]["spec"]


def test_a_disposable_claim_and_a_later_generation_have_names_of_their_own():
    workspaces = ({}, {"generation": 2}, {"disposable": True})
    claims = {mounted_at(planned(workspace=each, run=run))["node"] for each in workspaces for run in (1, 2)}
    assert len(claims) == 6


def test_disposable_can_be_set_under_a_running_job():
    revisions = {planned(workspace={"disposable": flag}).jobs["sft"].run.revision for flag in (True, False)}
    assert len(revisions) == 1


@pytest.mark.parametrize(("disposable", "retention"), [(False, "Retain"), (True, "Delete")])
def test_a_job_submitted_by_hand_keeps_its_workspace_too(disposable, retention):
    shared = planned({"workspace": {"disposable": disposable}}).runtimes["torch"]
    [policy] = shared["spec"]["template"]["spec"]["volumeClaimPolicies"]
    assert policy["retentionPolicy"] == {"whenDeleted": retention}


@pytest.mark.parametrize(("retention", "kept"), [(None, True), ("Retain", True), ("Delete", False)])
def test_a_claim_template_of_the_users_own_spec_is_kept_unless_it_says_delete(retention, kept):
    template = {
        "metadata": {"name": "out"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    policy = {"templates": [template]} | (
        {"retentionPolicy": {"whenDeleted": retention}} if retention else {}
    )
    stage = replicated(container={"volumeMounts": [{"name": "out", "mountPath": "/out"}]})
    result = planned({"spec": runtime_spec(stage, job_set={"volumeClaimPolicies": [policy]})})
    [claim] = result.jobs["sft"].run.claims
    assert not rules(result)
    assert mounted_at(result, "/out") == {"node": claim["metadata"]["name"]}
    assert (names.KEPT in claim["metadata"].get("labels", ())) == kept


@pytest.mark.parametrize("path", ["/workspace", "/workspace/"])
def test_the_users_volume_at_the_workspace_is_the_workspace(path):
    in_pod_spec = {
        "containers": [{"name": "node", "volumeMounts": [{"name": "data", "mountPath": path}]}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "mine"}}],
    }
    volumes = {"data": {"mountPath": path, "claimName": "mine"}}
    for result in (
        planned(volumes=volumes, initializer=DOWNLOAD),
        planned({"volumes": volumes}, initializer=DOWNLOAD),
        planned({"workspace": {"size": "1Ti"}}, volumes=volumes, initializer=DOWNLOAD),
        planned(podSpec=in_pod_spec, initializer=DOWNLOAD),
    ):
        assert mounted_at(result) == {"model-initializer": "mine", "node": "mine"}
        assert not rules(result)
        assert not result.jobs["sft"].run.claims


def test_a_runtime_with_its_own_spec_gets_the_workspace():
    assert mounted_at(planned(OWN_SPEC, workspace={"claimName": "ckpt"})) == {"node": "ckpt"}
    assert mounted_at(planned(OWN_SPEC | {"workspace": {}})) == {"node": "sft-workspace"}


def test_a_jobs_workspace_is_merged_over_the_runtimes():
    result = planned({"workspace": {"size": "1Ti", "storageClass": "fsx"}}, workspace={"size": "100Gi"})
    [claim] = result.jobs["sft"].run.claims
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]["requests"]) == (
        "fsx",
        {"storage": "100Gi"},
    )
    own = planned({"workspace": {"size": "1Ti"}}, workspace={"claimName": "mine"})
    assert (mounted_at(own), own.findings) == ({"node": "mine"}, [])


def test_a_jobs_volume_replaces_the_runtimes_of_that_name():
    result = planned(
        {"volumes": {"data": {"mountPath": "/old", "claimName": "old"}}},
        volumes={"data": {"mountPath": "/new", "claimName": "new"}},
    )
    assert mounted_at(result, "/new") == {"node": "new"}
    assert "/old" not in str(result.jobs["sft"].run.runtime)


SCRATCH = {"v": {"mountPath": "/workspace", "emptyDir": {}}}
NAMESAKE = {"initializer": {"mountPath": "/v", "claimName": "c"}}
AT_WORKSPACE = {"data": {"mountPath": "/workspace", "claimName": "mine"}}


@pytest.mark.parametrize(
    ("runtime", "keys", "rule", "path"),
    [
        ({"workspace": {"claimName": "shared"}}, {"workspace": {"size": "500Gi"}}, "storage-conflict", "jobs.sft.workspace.size"),
        ({"workspace": {"claimName": "a", "disposable": True}}, {}, "storage-conflict", "runtimes.torch.workspace.disposable"),
        ({}, {"workspace": {}, "volumes": AT_WORKSPACE}, "storage-conflict", "jobs.sft.workspace"),
        ({}, {"initializer": DOWNLOAD, "volumes": SCRATCH}, "storage-conflict", "jobs.sft.volumes"),
        ({}, {"workspace": {}, "volumes": NAMESAKE}, "storage-conflict", "jobs.sft.workspace"),
        ({}, {"volumes": {"shm": {"mountPath": "/v", "claimName": "c"}}}, "storage-conflict", "jobs.sft.volumes.shm"),
        ({}, {"waitSeconds": 60}, "no-effect", "jobs.sft.waitSeconds"),
        ({}, {"initializer": {}}, "no-effect", "jobs.sft.initializer"),
    ],
)  # fmt: skip
def test_what_would_be_dropped_is_an_error_and_the_job_is_rendered_all_the_same(runtime, keys, rule, path):
    result = planned(runtime, **keys)
    assert [(f.rule, f.severity, f.dotted_path) for f in result.findings] == [(rule, "error", path)]
    assert result.jobs["sft"].run


@pytest.mark.parametrize(
    "sections",
    [
        {"scheduler": {"kind": "none", "version": "1.0"}},
        {"scheduler": {"kind": "volcano", "podsReadyTimeout": "1h"}},
        {"operators": {"trainer": {"installed": True, "values": {"a": 1}}}},
    ],
)
def test_a_platform_key_without_effect_is_an_error(sections):
    assert rules(plan(cluster() | sections)) == {"no-effect"}


@pytest.fixture
def project(tmp_path):
    """Plans a job in jobs/sft.yaml, beside the folder jobs/src."""
    (tmp_path / "jobs/src").mkdir(parents=True)
    (tmp_path / "jobs/src/train.py").write_text("print('größe')\n")

    def plan_it(runtime=None, files=None, **keys):
        main = cluster("none", runtime={"recipe": "torch", **(runtime or {})}, include=["jobs/*.yaml"])
        (tmp_path / "main.yaml").write_text(documents.dump([main]))
        entry = job(files={"/app": "src"} if files is None else files, **keys)
        (tmp_path / "jobs/sft.yaml").write_text(documents.dump([{"jobs": {"sft": entry}}]))
        return plan_file(tmp_path / "main.yaml")

    return plan_it


def in_the_container(run):
    """By path, the content and mode of each shipped file, as a kubelet would lay them out."""
    [config_map] = run.files
    contents = {key: text.encode() for key, text in config_map.get("data", {}).items()}
    contents |= {key: base64.b64decode(text) for key, text in config_map.get("binaryData", {}).items()}
    pod = templates.pod(templates.jobs(run.runtime["spec"])[0])
    volumes = {volume["name"]: volume.get("configMap") for volume in pod["volumes"]}
    return {
        mount["mountPath"] + ("" if "subPath" in mount else f"/{item['path']}"): (
            contents[item["key"]],
            item.get("mode"),
        )
        for mount in pod["containers"][0]["volumeMounts"]
        if volumes[mount["name"]]
        for item in volumes[mount["name"]]["items"]
    }


def test_files_arrive_whole_and_caches_stay_behind(project, tmp_path):
    source = tmp_path / "jobs/src"
    for name in (
        "a b/c/train.py",
        "run.sh",
        ".git/HEAD",
        "a b/__pycache__/c.pyc",
        ".mypy_cache/x",
        ".env",
        "env/pyvenv.cfg",
    ):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(b"one\r\n")
    (source / "run.sh").chmod(0o755)
    (source / "vocab.bin").write_bytes(bytes(range(256)))
    (source / "empty").touch()
    (tmp_path / "base.yaml").write_text("lr: 1")
    result = project({"files": {"/etc/base.yaml": "base.yaml"}}, workingDir="/app")
    run = result.jobs["sft"].run
    assert result.findings == []
    assert in_the_container(run) == {
        "/etc/base.yaml": (b"lr: 1", None),
        "/app/train.py": ("print('größe')\n".encode(), None),
        "/app/a b/c/train.py": (b"one\r\n", None),
        "/app/run.sh": (b"one\r\n", 0o755),
        "/app/vocab.bin": (bytes(range(256)), None),
        "/app/empty": (b"", None),
    }
    assert templates.trainer(run.runtime["spec"])["workingDir"] == "/app"
    [shared] = result.runtime_files["torch"]
    assert (shared["metadata"]["namespace"], list(shared["data"].values())) == ("research", ["lr: 1"])


def test_editing_a_file_changes_no_revision(project, tmp_path):
    before = project().jobs["sft"].run
    (tmp_path / "jobs/src/train.py").write_text("pass")
    after = project().jobs["sft"].run
    assert after.on_runtime("same").job == before.on_runtime("same").job
    assert after.files[0]["metadata"]["name"] != before.files[0]["metadata"]["name"]
    assert after.files[0]["data"] != before.files[0]["data"]


def test_too_much_is_refused_with_the_largest_files(project, tmp_path):
    (tmp_path / "jobs/src/weights.pt").write_bytes(bytes(limits.SHIPPED_BYTES))
    [finding] = project().findings
    assert (finding.rule, finding.dotted_path, finding.line) == ("files-too-large", "jobs.sft.files./app", 7)
    assert "weights.pt (32,000,000 bytes)" in finding.message


@pytest.mark.parametrize(
    ("prepare", "files", "rule"),
    [
        (lambda src: None, {"/app": "absent"}, "files-unreadable"),
        (lambda src: (src / "train.py").unlink(), None, "files-unreadable"),
        (lambda src: (src / "key").symlink_to(src.parent / "sft.yaml"), None, "files-unreadable"),
        (lambda src: (src / "loop").symlink_to("."), None, "files-unreadable"),
        (lambda src: os.mkfifo(src / "pipe"), None, "files-unreadable"),
        (lambda src: [(src / str(n)).touch() for n in range(limits.SHIPPED_FILES)], None, "files-too-large"),
        (lambda src: None, {"/dev/shm": "src"}, "storage-conflict"),
        (lambda src: None, {"app": "src"}, "invalid-value"),
    ],
)
def test_files_that_cannot_be_shipped_are_refused(project, tmp_path, prepare, files, rule):
    prepare(tmp_path / "jobs/src")
    assert rules(project(files=files)) == {rule}
