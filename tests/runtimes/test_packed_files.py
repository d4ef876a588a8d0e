"""`files` that are too many for one ConfigMap, and `exclude`."""

import hashlib
import json
import os
import random
import sys
from base64 import b64decode

import jsonschema
import pytest

from builders import GPU, RECIPES, cluster, job, plan, rules
from init_containers import LocalPod
from runtimes.test_shipped_files import KEY, git, write
from trainstack import limits
from trainstack.kube import documents
from trainstack.output import json_schema
from trainstack.runs import pinning
from trainstack.runs.live_job import files_hash
from trainstack.runtimes import archive
from trainstack.runtimes.files import config_maps_of
from trainstack.trainer import templates

AWKWARD = ["a b/größe.py", "-rf", "d/" * 60 + "deep.py", "x" * 200, "y" * 89, "y" * 90, "empty", "run.sh"]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), os.access(path, os.X_OK)) for path in files}


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Over 6 MB in 2,000 files, which compress to over 3 MB."""
    folder, choose = tmp_path_factory.mktemp("large"), random.Random(0)
    write(folder, {f"p{n % 50}/m{n % 7}/f{n}.py": choose.randbytes(1550).hex() for n in range(2000)})
    write(folder, dict.fromkeys(AWKWARD, "torchrun train.py | tee log\n") | {"empty": ""})
    (folder / "run.sh").chmod(0o700)
    return folder


def planned(files, runtime=None, **keys):
    keys = {"command": ["torchrun", "train.py"], **keys}
    return plan(cluster("none", runtime=runtime, jobs={"j": job(files=files, **keys)}))


def run_of(files, **keys):
    result = planned(files, **keys)
    assert result.findings == []
    return result.jobs["j"].run


def only_tools(folder, *programs):
    """An edit of a script, after which the image has just these programs."""
    folder.mkdir()
    for name, path in programs:
        (folder / name).symlink_to(path)
    return lambda script: script.replace("PATH=$PATH:/usr/bin:/bin", f"PATH={folder}")


@pytest.mark.parametrize("tool", ["tar", "python"])
def test_a_repository_arrives_whole(large, tmp_path, tool):
    run = run_of({"/app": str(large), "/etc/": str(large / "run.sh")})
    sizes = [len(b64decode(*each["binaryData"].values())) for each in run.files]
    assert sum(sizes) > 3_000_000
    assert max(sizes) < 2**20
    assert len(json.dumps(run.runtime)) < 10_000
    pod = LocalPod(tmp_path, run.runtime, run.files)
    edit = (
        only_tools(tmp_path / "bin", ("python3", os.path.realpath(sys.executable)))
        if tool == "python"
        else str
    )
    # The second time stands for a restart of the pod's sandbox.
    assert pod.initialize(edit=edit) == pod.initialize(edit=edit) == (0, "")
    assert contents(pod.at("/app")) == contents(large)
    assert pod.at("/etc/run.sh").read_text().startswith("torchrun")
    assert pod.at("/etc/run.sh").stat().st_mode & 0o777 == 0o755


def test_an_image_without_the_tools_is_told_the_fix_and_a_damaged_archive_fails(large, tmp_path):
    run = run_of({"/app": str(large)})
    status, output = LocalPod(tmp_path / "a", run.runtime, run.files).initialize(
        edit=only_tools(tmp_path / "bin")
    )
    assert (status, "`filesImage`" in output) == (1, True)
    damaged = [{**run.files[0], "binaryData": run.files[1]["binaryData"]}, *run.files[1:]]
    assert LocalPod(tmp_path / "b", run.runtime, damaged).initialize()[0] != 0


def test_what_another_image_unpacks_can_be_written_by_any_user(tmp_path):
    write(tmp_path, {"src/lib/a.py": ""})
    run = run_of({"/app": str(tmp_path / "src")}, setup="true", filesImage="example.com/tools:1")
    pod = LocalPod(tmp_path / "pod", run.runtime, run.files)
    assert pod.spec["initContainers"][0]["image"] == "example.com/tools:1"
    assert pod.initialize() == (0, "")
    assert (pod.at("/app") / "lib").stat().st_mode & 0o777 == 0o777


def test_the_same_tree_is_the_same_bytes(tmp_path):
    runs = []
    for seed, name in enumerate(["here", "else/where"]):
        names = random.Random(seed).sample(range(1001), 1001)
        write(tmp_path / name / "src", {f"{n % 9}/{n}.py": f"x = {n}\n" * n for n in names})
        os.utime(tmp_path / name / "src/0/0.py", (seed, seed))
        (tmp_path / name / "src/1/1.py").chmod(0o600 | 0o066 * seed)
        runs.append(run_of({"/app": str(tmp_path / name / "src")}))
    assert runs[0].manifests == runs[1].manifests


def test_an_edit_changes_no_value_that_pulumi_would_diff(tmp_path):
    keys = []
    for text in "ab":
        write(tmp_path, {"a.py": text})
        keys += run_of({"/app": str(tmp_path)}, setup="true").files[0]["binaryData"]
    assert len(set(keys)) == 2


def test_the_bytes_do_not_depend_on_the_machine():
    text = "".join(f"line {n * n % 997}\n" for n in range(50_000)).encode()
    packed = archive.segment([("a/b.py", text, False), ("c" * 150, b"", True)]) + archive.end()
    assert hashlib.sha256(packed).hexdigest()[:16] == "dbc947f0d31e4d39"


def test_every_config_map_follows_its_runtimes_name(large):
    run = run_of({"/app": str(large)}).on_runtime("one-off.a")
    names = [each["metadata"]["name"] for each in run.manifests if each["kind"] == "ConfigMap"]
    assert names == ["one-off.a-files", "one-off.a-files-2", "one-off.a-files-3", "one-off.a-files-4"]
    assert config_maps_of(run.runtime) == set(names)
    assert [each["metadata"] for each in run.files] == [
        each["metadata"] for each in pinning.files_of(run.runtime)
    ]


def test_a_runtimes_files_reach_each_team(large, tmp_path):
    data = cluster("none", runtime={"recipe": "torch", "files": {"/app": str(large)}})
    data["teams"]["vision"] = {}
    result = plan(data)
    of_vision = [each for each in result.runtime_files["torch"] if each["metadata"]["namespace"] == "vision"]
    pod = LocalPod(tmp_path, result.runtimes["torch"], of_vision)
    assert (rules(result), len(of_vision), pod.initialize()) == (set(), 4, (0, ""))
    assert contents(pod.at("/app")) == contents(large)


def test_the_rules_read_a_packed_script(large):
    [finding] = planned({"/app": str(large)}, command=["bash", "/app/run.sh"]).findings
    assert "fails in /app/run.sh" in finding.message
    repository = {"git": "https://example.com/a.git", "commit": "a" * 40}
    hidden = {"/app": str(large), "/app/a b": repository}
    assert planned(hidden, command=["bash", "/app/a b/größe.py"]).findings == []


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_init_containers_add_no_privilege_and_no_request(tmp_path, recipe):
    write(tmp_path, {"a.py": ""})
    context = {
        "privileged": True,
        "readOnlyRootFilesystem": True,
        "capabilities": {"add": ["A"], "drop": ["B"]},
    }
    keys = {
        "runtime": {"recipe": recipe},
        "numNodes": 2,
        "resourcesPerNode": {GPU: 1, "cpu": "100m", "memory": "8Gi"},
        "podSpec": {"containers": [{"name": "node", "securityContext": context}]},
        "setup": "true",
    }
    files = {"/app": str(tmp_path), "/lib2": {"git": "https://example.com/a.git", "commit": "a" * 40}}
    with_files, without = planned(files, **keys), planned(None, **keys)
    assert rules(with_files) == rules(without)
    requests = [
        [each.requests for each in result.jobs["j"].report.pod_sets] for result in (with_files, without)
    ]
    assert requests[0] == requests[1]
    spec = with_files.jobs["j"].run.runtime["spec"]
    training = [templates.pod(each) for each in templates.jobs(spec) if templates.runs_code(spec, each)]
    assert len(training) == (2 if recipe in ("mpi", "deepspeed") else 1)
    for pod in training:
        unpack, fetch = pod["initContainers"][:2]
        assert unpack["image"] == "example.com/train:1"
        for each in (unpack, fetch):
            assert each["securityContext"] == {
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["B"]},
            }
            assert each["resources"]["limits"] == {"cpu": "100m", "memory": "2Gi"}


def test_too_much_when_compressed_is_refused_with_the_largest_files(tmp_path):
    (tmp_path / "weights.pt").write_bytes(
        random.Random(0).randbytes(limits.CONFIG_MAPS * limits.CONFIG_MAP_BYTES)
    )
    [finding] = planned({"/app": str(tmp_path)}).findings
    assert (finding.rule, "`exclude`" in finding.remedy) == ("files-too-large", True)
    assert "/app/weights.pt (4,000,000 bytes)" in finding.message


# exclude


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        (["data"], "a.py a.ckpt lib/b.ckpt"),
        (["/data"], "a.py a.ckpt lib/b.ckpt lib/data/load.py"),
        (["./data/"], "a.py a.ckpt lib/b.ckpt lib/data/load.py"),
        (["data", "*.ckpt", "!lib/b.ckpt"], "a.py lib/b.ckpt"),
        (["data/x", "lib/**"], "a.py a.ckpt"),
    ],
)
def test_exclude_reads_as_a_gitignore_and_holds_for_tracked_files(tmp_path, exclude, left):
    write(tmp_path, dict.fromkeys(["a.py", "a.ckpt", "lib/b.ckpt", "lib/data/load.py"], "") | {"data/x": KEY})
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    [pod] = templates.pod_specs(run_of({"/app": {"path": str(tmp_path), "exclude": exclude}}).runtime)
    assert {item["path"] for item in pod["volumes"][-1]["configMap"]["items"]} == set(left.split())


def test_an_excluded_link_may_lead_anywhere(tmp_path):
    write(tmp_path, {"src/a.py": ""})
    (tmp_path / "src/data").symlink_to(tmp_path)
    assert "`exclude`" in planned({"/app": str(tmp_path / "src")}).findings[0].remedy
    assert run_of({"/app": {"path": str(tmp_path / "src"), "exclude": ["data/"]}}).files


@pytest.mark.parametrize("target", ["data", "/no/such/mount"])
def test_an_excluded_link_need_not_be_readable(tmp_path, target):
    write(tmp_path, {"a.py": ""})
    (tmp_path / "data").symlink_to(target)
    assert run_of({"/app": {"path": str(tmp_path), "exclude": ["data/"]}}).files


def test_a_name_with_an_unusual_space_ships_and_can_be_excluded(tmp_path):
    # As macOS names a screenshot.
    name = "Screenshot at 9.41.00\u202fAM.png"
    write(tmp_path, {"a.py": "", name: ""})
    for exclude, left in (([], {"a.py", name}), ([name], {"a.py"})):
        [pod] = templates.pod_specs(run_of({"/app": {"path": str(tmp_path), "exclude": exclude}}).runtime)
        assert {item["path"] for item in pod["volumes"][-1]["configMap"]["items"]} == left


def test_a_name_that_cannot_ship_is_refused_with_a_fix_that_works(tmp_path):
    write(tmp_path, {"a.py": "", "Icon\r": ""})
    assert "`exclude`" in planned({"/app": str(tmp_path)}).findings[0].remedy
    assert run_of({"/app": {"path": str(tmp_path), "exclude": ["Icon?"]}}).files


def test_the_long_form_and_exclude_are_no_other_run_and_packing_no_other_files(tmp_path):
    write(tmp_path, {"a.py": "", "data/x": ""})
    short = run_of({"/app": str(tmp_path)})
    assert run_of({"/app": {"path": str(tmp_path)}}).manifests == short.manifests
    less = run_of({"/app": {"path": str(tmp_path), "exclude": ["data"]}})
    assert less.revision == short.revision
    assert files_hash(less.runtime) != files_hash(short.runtime)
    assert files_hash(run_of({"/app": str(tmp_path)}, setup="true").runtime) == files_hash(short.runtime)


@pytest.mark.parametrize(
    ("entry", "place"),
    [
        ({"exclude": ["a"]}, ""),
        ({"path": ".", "exclude": "data"}, ".exclude"),
        ({"path": ".", "exclude": ["../data"]}, ".exclude[0]"),
        ({"path": ".", "exclude": [""]}, ".exclude[0]"),
        ({"path": ".", "exclude": ["#a"]}, ".exclude[0]"),
        ({"path": ".", "excludes": ["a"]}, ".excludes"),
        ({"path": ".", "commit": "a" * 40}, ""),
        ({"path": __file__, "exclude": ["a"]}, ""),
        (["a"], ".path"),
    ],
)
def test_a_faulty_entry_is_refused(entry, place):
    [finding] = planned({"/app": entry}).findings
    assert (finding.severity, finding.dotted_path) == ("error", f"jobs.j.files./app{place}")


def test_the_json_schema_takes_each_form():
    schema = json_schema.of_cluster_file()
    files = {
        "/a": "a",
        "/b": {"path": "b", "exclude": ["c"]},
        "/c": {"git": "https://example.com/a", "commit": "a"},
    }
    jsonschema.validate(cluster(jobs={"j": job(files=files, setup="true")}), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(cluster(jobs={"j": job(files={"/a": {"folder": "a"}})}), schema)


def test_the_comment_tells_of_an_edit_of_large_files_a_commit_and_a_setup(cli, tmp_path):
    for index, name in enumerate(["old", "new"]):
        write(tmp_path / name, {"src/train.py": f"lr = {index}\n" * 200_000})
        repository = {"git": f"https://example.com/{name}.git", "commit": f"{index}a" * 20}
        jobs = {
            "large": job(files={"/app": {"path": "src", "exclude": ["data", name]}}),
            "fetched": job(files={"/app": repository}),
            "prepared": job(
                command=["torchrun", "a.py"], setup=f"pip install a=={index}\nexport HF_TOKEN=q7Zk2Xw9"
            ),
        }
        (tmp_path / name / "c.yaml").write_text(documents.dump([cluster(jobs=jobs)]))
    words = ["plan", tmp_path / "new/c.yaml", "--base", tmp_path / "old/c.yaml", "--format"]
    review = cli(*words, "json").json()
    changes = {each["name"]: each["change"] for each in review["jobs"]}
    assert changes == {"large": "same", "fetched": "restart", "prepared": "restart"}
    assert {each["path"] for each in review["changes"]} >= {
        *("jobs.large.files.contents", "jobs.large.files./app.exclude", "jobs.prepared.setup"),
        *("jobs.fetched.files./app.commit", "jobs.fetched.files./app.git"),
    }
    comment = cli(*words, "markdown").out
    assert "files-changed-since-run" in comment
    assert "pip install a==1" in comment
    assert len(comment) < 10_000
    assert "q7Zk2Xw9" not in comment + json.dumps(review)
