"""`check` and `import` on files as people have them."""

import gzip
import io
import json
import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import builders
from builders import ROOT, SHARED_VERSIONS, runtime, shared, train_job
from trainstack import limits
from trainstack.kube import documents
from trainstack.kube.quantity import parse_all

CAUSES = {
    "ancestor-label-on-pod": "trainer-step-missing",
    "dra-claim-erased": "dra-claim-erased",
    "gang-waits-on-dependson": "gang-waits-on-itself",
    "gpu-request-without-limit": "invalid-resources",
    "kueue-explicit-false": "kueue-drops-zero-value",
    "mpi-command-replaces-sshd": "mpi-command-replaces-sshd",
    "name-too-long": "name-too-long",
    "trainer-block-omitted": "trainer-block-omitted",
    "ttl-reruns-failed-job": "ttl-reruns-job",
    "volcano-queue-too-small": "gang-exceeds-quota",
}
JOB = """apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: tune}
spec:
  runtimeRef: {name: rt}
  trainer:
    numNodes: 2
"""


@pytest.fixture
def check(cli, tmp_path):
    def run(text, *words, form="json"):
        (tmp_path / "runtime.yml").write_text(documents.dump([runtime()]))
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("check", tmp_path, "--format", form, *words)

    return run


def found(result, *severities):
    return [
        f["rule"] for f in result.json()["findings"] if f["severity"] in (severities or ("error", "warning"))
    ]


@pytest.mark.parametrize("case", CAUSES)
def test_each_case_gets_its_cause_and_its_repair_gets_nothing(cli, case):
    faulty = cli("check", shared(f"cases/{case}.yaml"), "--format", "json")
    assert (faulty.status, found(faulty)) == (1, [CAUSES[case]])
    repaired = cli("check", shared(f"cases/{case}.ok.yaml"), "--format", "json")
    assert (repaired.status, found(repaired)) == (0, [])


def pod_sets(result):
    return [
        [{**p, "requests": parse_all(p["requests"])} for p in job["podSets"]] for job in result.json()["jobs"]
    ]


@pytest.mark.parametrize("case", CAUSES)
def test_import_then_plan_gives_the_same_pod_sets(cli, tmp_path, case):
    source, imported = shared(f"cases/{case}.ok.yaml"), tmp_path / "cluster.yaml"
    imported.write_text(cli("import", source).out)
    planned = cli("plan", imported, "--format", "json")
    assert planned.status == 0
    assert pod_sets(planned) == pod_sets(cli("check", source, "--format", "json"))


def test_import_lifts_placement_and_lists_what_it_leaves(cli, tmp_path):
    toleration = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule", "operator": "Equal"}
    spec = builders.runtime_spec(
        builders.replicated(pod={"nodeSelector": {"pool": "a100"}, "tolerations": [toleration]})
    )
    env = [
        {"name": "LR", "value": "3e-4"},
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ]
    manifests = [
        runtime(spec),
        runtime(spec, "other"),
        train_job(env=env),
        train_job("lost", spec={"runtimeRef": {"name": "gone"}}),
    ]
    (tmp_path / "in.yaml").write_text(documents.dump([*manifests, builders.manifest("v1", "Service", "web")]))
    result = cli("import", tmp_path / "in.yaml")
    written = yaml.safe_load(result.out)
    assert [(pool["labels"], pool["taints"]) for pool in written["pools"].values()] == [
        ({"pool": "a100"}, ["dedicated=gpu:NoSchedule"])
    ]
    assert "tolerations" not in result.out
    assert written["jobs"]["tune"]["env"] == {"LR": "3e-4"}
    assert written["jobs"]["tune"]["podSpec"] == {"containers": [{"name": "node", "env": env[1:]}]}
    for left_out in ("TrainJob lost", "Service", "pools.a100"):
        assert left_out in result.err


def comparable(job):
    """Its pod sets by name. The order and the spelling of tolerations do not matter."""
    return {
        each["name"]: {
            **each,
            "requests": parse_all(each["requests"]),
            "tolerations": {frozenset({"operator": "Equal", **t}.items()) for t in each["tolerations"]},
        }
        for each in job["podSets"]
    }


@pytest.mark.parametrize("version", SHARED_VERSIONS)
def test_import_gives_a_sound_file_and_announces_every_change(cli, tmp_path, version):
    source, imported = tmp_path / "in.json", tmp_path / "cluster.yaml"
    with gzip.open(shared(f"corpus/trainer-{version}.jsonl.gz")) as lines:
        cases = [json.loads(line) for line in lines][:80]
    outcomes = set()
    for case in cases:
        source.write_text(json.dumps(case["manifests"]))
        checked = cli("check", source, "--trainer", version, "--format", "json")
        if checked.status:
            continue
        result = cli("import", source, "--trainer", version)
        imported.write_text(result.out)
        planned = cli("plan", imported, "--format", "json")
        assert planned.status == 0, case["id"]
        changed = comparable(checked.json()["jobs"][0]) != comparable(planned.json()["jobs"][0])
        assert changed == ("changed: " in result.err), case["id"]
        outcomes.add(changed)
    assert outcomes == {False, True}


def test_import_names_what_it_cannot_take_and_what_plan_will_refuse(cli, tmp_path):
    spec = builders.runtime_spec(job_set={"ttlSecondsAfterFinished": 60})
    (tmp_path / "in.yaml").write_text(documents.dump([runtime(spec), train_job(), train_job("Bad")]))
    result = cli("import", tmp_path / "in.yaml")
    assert "'Bad' is not a valid TrainJob name" in result.err
    assert re.search(r"^# to fix: runtimes\.rt\..*\[ttl-reruns-job\]$", result.out, re.MULTILINE)


@pytest.mark.parametrize("stack", ["sandbox", "eks-h100", "gke-h100"])
def test_our_own_stacks_are_clean(cli, monkeypatch, stack):
    file = ROOT / f"stacks/{stack}.yaml"
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(cli("render", "--nodes", file).out.encode()))
    )
    checked = cli("check", "-", "--format", "json")
    assert checked.json()["findings"] == []
    assert {job["verdict"] for job in checked.json()["jobs"]} == {"starts"}
    assert pod_sets(checked) == pod_sets(cli("plan", file, "--format", "json"))


def as_listed(text):
    job = yaml.safe_load(text)
    job["metadata"] |= {
        "uid": "1",
        "creationTimestamp": None,
        "managedFields": [{"fieldsV1": {"f:spec": {".": {}}}}],
    }
    job["spec"] |= {"suspend": False, "managedBy": "trainer.kubeflow.org/trainjob-controller"}
    return json.dumps(
        {"apiVersion": "v1", "kind": "List", "items": [job | {"status": {"conditions": []}}]}, indent="\t"
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"---\n# Source: chart/é.yaml\n---\n{text}---\n# the end\n",
        lambda text: f"{text}---\nkind: Deployment\napiVersion: apps/v1\nspec: 3\n---\n- not\n- kubernetes\n",
        as_listed,
        lambda text: as_listed(text.replace("tune}", "tune, annotations: {note: 🚀🚀}}")),
        lambda text: f"{text}---\napiVersion: v1\nkind: Service\nmetadata: {{name: a, name: a}}\n",
    ],
)
def test_as_people_save_it(check, save):
    assert check(save(JOB)).json()["jobs"] == check(JOB).json()["jobs"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_template_reads_the_same_however_it_is_saved(check, encoding, line_end):
    text = "{{- if .Values.on }}\n" + JOB.replace("2\n", "{{ .Values.n }}\n") + "    größe: 大\n{{- end }}\n"
    plain = check(text, form="text").out
    assert "9 |     größe: 大\n" in plain
    assert check(text.replace("\n", line_end).encode(encoding), form="text").out == plain


def test_a_broken_document_hides_no_other(check):
    result = check(JOB.replace("2\n", "0\n") + "---\n" + JOB + "    numNodes: 3\n")
    errors = [f for f in result.json()["findings"] if f["severity"] == "error"]
    assert [(f["rule"], f["line"]) for f in errors] == [("num-nodes-not-positive", 7), ("duplicate-key", 16)]
    assert "first given on line 15" in errors[1]["message"]


def test_strangers_in_a_folder_are_passed_over_unless_named(check, cli, tmp_path):
    (tmp_path / "tsconfig.json").write_text('{\n  // Training: notes\n  "a": [1,\n}\n')
    (tmp_path / "newer.yaml").write_text(f"apiVersion: {builders.API}\nkind: OptimizationJob\n")
    result = check(JOB)
    assert (found(result), "tsconfig" in result.out) == ([], False)
    assert cli("check", tmp_path / "tsconfig.json").status == 1


def test_empty_input_is_remarked_on(cli, tmp_path):
    (tmp_path / "out.yaml").write_text("")
    result = cli("check", tmp_path / "out.yaml")
    assert (result.status, "the input is empty" in result.out) == (0, True)


def write(folder, **files):
    folder.mkdir(parents=True)
    for name, manifests in files.items():
        (folder / f"{name}.yaml").write_text(documents.dump(manifests))


def test_a_job_meets_the_nearest_of_several_definitions(cli, tmp_path):
    for name, gpus in (("dev", 1), ("prod", 2), ("test", 1)):
        write(tmp_path / name, nodes=[builders.node("a", **{builders.GPU: gpus})], job=[train_job(name)])
    write(tmp_path / "base", runtime=[runtime()])
    jobs = cli("check", tmp_path, "--format", "json").json()["jobs"]
    assert {job["name"]: job["verdict"] for job in jobs} == {
        "dev": "never",
        "prod": "starts",
        "test": "never",
    }


def test_a_kustomize_patch_is_not_taken_for_a_whole_manifest(cli, tmp_path):
    patch = runtime({"template": {"spec": {"replicatedJobs": [{"name": "node"}]}}})
    write(tmp_path / "listed", kustomization=[{"patches": [{"path": "./patch.yaml"}]}], patch=[patch])
    write(tmp_path / "unlisted", patch=[patch])
    assert (cli("check", tmp_path / "listed").status, cli("check", tmp_path / "unlisted").status) == (0, 1)


def test_unquoted_text_is_kept_as_typed_with_a_warning(check):
    result = check(JOB + "    env:\n    - {name: LR, value: 3e-4}\n    - {name: MODE, value: on}\n")
    assert result.json()["jobs"][0]["podSets"][0]["env"].items() >= {"LR": "3e-4", "MODE": "on"}.items()
    assert (result.status, found(result)) == (0, ["unquoted-text"] * 2)
    assert found(check(JOB + '    env: [{name: LR, value: "3e-4"}]\n')) == []


@pytest.mark.parametrize(
    "text",
    [
        JOB.replace("2\n", "${NUM_NODES}\n"),
        JOB.replace("2\n", "{{ .Values.nodes }}\n"),
        JOB
        + "    resourcesPerNode:\n      requests: {nvidia.com/gpu: 1}\n      limits: {nvidia.com/gpu: ${GPUS}}\n",
        JOB + "    resourcesPerNode:\n      {{- toYaml .Values.resources | nindent 6 }}\n",
        JOB + "    ${EXTRA}\n",
        "{{- /*\nA licence: of several lines.\n*/ -}}\n" + JOB.replace("2\n", "{{ .Values.nodes }}\n"),
        JOB.replace("{name: tune}", "{name: tune-$USER, namespace: <your-namespace>}"),
        JOB.replace("{name: tune}", "{generateName: <benchmark>-}"),
        JOB + "  runtimePatches:\n  - manager: ${MANAGER}\n",
        JOB + "    {{- if .Values.a }}\n    image: a\n    {{- else }}\n    image: b\n    {{- end }}\n",
        JOB.replace("{name: tune}", "\n  name: {{ .Release.Name }}-train").replace("rt}", "$RUNTIME}"),
    ],
)
def test_a_placeholder_is_undecided_and_no_error(check, text):
    result = check(text)
    assert (result.status, found(result)) == (0, [])
    assert "undecided" in found(result, "note")


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ("    env: [{name: PET_NNODES, value: x}]\n", "reserved-env"),
        ("    resourcesPerNode:\n      limits: {nvidia.com/gpu: 4}\n", "invalid-resources"),
    ],
)
def test_a_fault_beside_a_placeholder_is_still_found(check, fault, rule):
    result = check(JOB.replace("2\n", "${N}\n") + fault)
    assert (found(result), result.json()["jobs"][0]["verdict"]) == ([rule], "never")


def test_a_placeholder_is_not_compared_with_a_pod_group():
    pod = {
        "pod": {"schedulerName": "volcano"},
        "metadata": {"annotations": {"scheduling.k8s.io/group-name": "g"}},
    }
    group = builders.manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec={"minMember": 4})
    spec = builders.runtime_spec(builders.replicated(**pod))
    assert not builders.rules(builders.check(runtime(spec), group, train_job(numNodes="${N}")))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (JOB.replace("numNodes", "numnodes"), 7, "write 'numNodes'"),
        (JOB.replace("TrainJob", "TrainingJob"), 2, "did you mean 'TrainJob'"),
        (JOB.replace("kind:", "Kind:"), 2, "write 'kind'"),
        (JOB + "    resourcesPerNode:\n      limits: {memory: 1GB}\n", 9, "write 1Gi"),
        (JOB + "    numNodes: 3\n", 8, "duplicate key"),
        (JOB + "\timage: a\n", 8, "tab"),
        (JOB + "  labels: {a: b}\n", 8, "--trainer 2.1"),
    ],
)
def test_a_slip_gets_its_line_and_cause(check, text, line, words):
    result = check(text, form="text")
    assert result.status == 1
    assert f"job.yaml:{line}: error" in result.out
    assert f"{line} | {text.splitlines()[line - 1]}" in result.out
    assert words in result.out


def test_a_rule_can_be_silenced(check):
    faulty = JOB.replace("2\n", "0\n")
    assert check(faulty).status == 1
    assert check(faulty, "--ignore", "num-nodes-not-positive").status == 0
    assert (
        check(
            faulty.replace("tune}", "tune, annotations: {trainstack.dev/ignore: num-nodes-not-positive}}")
        ).status
        == 0
    )
    assert check(faulty, "--ignore", "num-nodes").status == 2


def test_formats_for_ci_keep_text_as_text(check):
    text = JOB + '    "a%0A\\n::error::b": 1\n'
    [result] = check(text, form="sarif").json()["runs"][0]["results"]
    assert (result["ruleId"], result["level"]) == ("refused-by-schema", "error")
    assert result["locations"][0]["physicalLocation"]["region"] == {"startLine": 8}
    [annotation] = check(text, form="github").out.splitlines()
    assert annotation.startswith("::error file=")
    assert "line=8,title=refused-by-schema::unknown field 'a%250A" in annotation


def test_an_unreadable_path_is_bad_usage(cli, tmp_path):
    for command in ("check", "plan", "render", "import"):
        result = cli(command, tmp_path / "absent.yaml")
        assert result.status == 2
        assert "absent.yaml: No such file" in result.err


def leaves(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from leaves(item)


JUNK = [None, "", "x", "${X}", 0, -1, 2**40, True, [], {}, [{}], ["x"], [None], {"name": "x"}, {"x": None}]


def test_a_value_of_any_type_anywhere_gives_no_traceback(cli, tmp_path):
    from analysis.test_rules import CASES

    rng, path = random.Random(3), tmp_path / "f.json"
    for index in range(1500):
        manifests = json.loads(json.dumps(rng.choice(CASES).make(rng.random() < 0.5)))
        holder, key = rng.choice(list(leaves(manifests)))
        holder[key] = rng.choice(JUNK)
        path.write_text(json.dumps(manifests))
        assert cli(*(["import"] if index % 3 == 0 else ["check", "--format", "json"]), path).status in (0, 1)


def test_nor_does_damage_to_the_text(cli, tmp_path):
    from analysis.test_rules import CASES

    rng, path = random.Random(5), tmp_path / "f.yaml"
    scraps = [
        "{{",
        "}}",
        "{{ .x }}",
        "\n{{- end }}\n",
        "${X}",
        "\n---\n",
        "\t",
        "\r",
        "\0",
        ": ",
        "- ",
        "é",
        '"',
    ]
    for _ in range(500):
        text = documents.dump(rng.choice(CASES).make(rng.random() < 0.5))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(scraps) + text[at + rng.choice([0, 0, 5]) :]
        path.write_bytes(text.encode(rng.choice(["utf-8", "utf-16"])))
        assert cli("check", path, "--format", rng.choice(["json", "sarif", "github"])).status in (0, 1)


def test_nor_in_a_cluster_file(cli, tmp_path):
    rng, path = random.Random(4), tmp_path / "f.json"
    for _ in range(1500):
        spec = rng.choice(
            [
                builders.runtime_spec(),
                builders.mpi_spec(launcher={"dependsOn": [{"name": "node", "status": "Ready"}]}),
            ]
        )
        job = builders.job(
            numNodes=rng.choice([1, 2]),
            env={"A": "b"},
            podSpec={"containers": [{"name": "node"}]},
            volumes={"v": {"mountPath": "/v", "emptyDir": {}}},
        )
        data = builders.cluster(
            rng.choice(builders.SCHEDULERS),
            team={"quota": {"h100": 8}},
            runtime={"spec": spec, "image": "i"},
            jobs={"j": job},
        )
        holder, key = rng.choice(list(leaves(data)))
        holder[key] = rng.choice(JUNK)
        path.write_text(json.dumps(data))
        assert cli("plan", path, "--format", rng.choice(["json", "markdown"])).status in (0, 1)


def manual_blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / "docs/check.md").read_text())


@pytest.fixture
def manual_files(tmp_path):
    """A folder with each YAML block of the manual, under the name in its first line."""
    for text in manual_blocks("yaml"):
        path = tmp_path / text.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return tmp_path


@pytest.mark.parametrize("text", manual_blocks("console"), ids=lambda text: text.splitlines()[0])
def test_the_manuals_commands_print_what_is_shown(manual_files, text):
    script = "\n".join(line[2:] for line in text.splitlines() if line.startswith("$ "))
    env = os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    result = subprocess.run(
        ["sh", "-c", script],
        cwd=manual_files,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    shown = [line for line in text.splitlines() if not line.startswith("$ ")]
    assert [line.rstrip() for line in result.stdout.splitlines()] == shown


def test_the_manuals_hook_runs(cli, manual_files, monkeypatch):
    [repository] = yaml.safe_load((manual_files / ".pre-commit-config.yaml").read_text())["repos"]
    [used], [defined] = repository["hooks"], yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert used["id"] == defined["id"]
    monkeypatch.chdir(manual_files)
    result = cli(*shlex.split(defined["entry"])[1:], *used["args"])
    assert (result.status, "[invalid-resources]" in result.out) == (1, True)


def test_the_manual_states_every_limit():
    page = (ROOT / "docs/limits.md").read_text()
    stated = {name: f"{value:,}" for name, value in vars(limits).items() if name.isupper()}
    stated |= {name: f"{vars(limits)[name] >> 20} MiB" for name in ("FILE_BYTES", "MANIFEST_BYTES")}
    assert [name for name, value in stated.items() if f"| {value} |" not in page] == []


def test_the_ignore_annotation_refuses_a_rule_that_does_not_exist():
    job = train_job(metadata={"annotations": {"trainstack.dev/ignore": "undecided,shm-to-small"}})
    [finding] = builders.check(runtime(), job).findings
    assert (finding.severity, finding.remedy) == ("error", "did you mean 'shm-too-small'?")
