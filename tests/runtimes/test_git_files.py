"""`files` from git: what is refused, and the pod's script against a server on loopback."""

import json
import shutil

import pulumi
import pytest

import trainstack
from builders import cluster, job
from git_server import commit, git, on_loopback
from init_containers import LocalPod
from runtimes.test_packed_files import planned, run_of
from trainstack.kube import documents, references
from trainstack.kube.names import NOT_KNOWN
from trainstack.trainer import templates

PASSWORD = "s3cr$t %s 'x'\\n"
URL, SHA = "https://example.com/ml/train.git", "0123456789" * 4
SECRET = {"secretRef": {"name": "repository"}}


@pytest.fixture
def server(tmp_path):
    with on_loopback(tmp_path / "served", PASSWORD) as running:
        yield running


@pytest.fixture
def fetch(tmp_path):
    def run(url, sha, secret=None):
        rendered = run_of({"/app": {"git": url, "commit": sha, **(SECRET if secret else {})}})
        shutil.rmtree(tmp_path / "pod", ignore_errors=True)
        pod = LocalPod(tmp_path / "pod", rendered.runtime, rendered.files)
        # The image's own settings would keep the credentials in a file.
        (pod.root / ".gitconfig").write_text("[credential]\nhelper = store\n")
        status, output = pod.initialize(secret)
        written = b"".join(path.read_bytes() for path in pod.root.rglob("*") if path.is_file())
        assert "s3cr" not in output + written.decode("latin-1")
        return status, output, pod

    return run


@pytest.mark.parametrize(
    ("name", "options"), [("public", []), ("old-protocol", []), ("public", ["--object-format=sha256"])]
)
def test_the_commit_arrives_and_not_the_branchs_end(server, fetch, name, options):
    first = commit(server.folder / name, {"train.py": "first", "run.sh": ""}, *options)
    commit(server.folder / name, {"train.py": "second"}, *options)
    status, output, pod = fetch(f"{server.url}/{name}", first.upper())
    assert status == 0, output
    assert pod.initialize()[0] == 0
    assert (pod.at("/app") / "train.py").read_text() == "first"
    assert (pod.at("/app") / "run.sh").stat().st_mode & 0o111
    assert git(pod.at("/app"), "rev-parse", "HEAD") == first


@pytest.mark.parametrize(
    ("secret", "user"),
    [({"password": PASSWORD + "\n"}, "git"), ({"username": "bot", "password": PASSWORD}, "bot")],
)
def test_a_private_repository_arrives_with_its_submodules(server, fetch, secret, user):
    library = commit(server.folder / "private-lib", {"lib.py": "library"})
    top = server.folder / "private"
    commit(top, {"train.py": ""})
    urls = {"a": "../private-lib", "b": f"ssh://git@{server.url.removeprefix('http://')}/private-lib"}
    for name in urls:
        git(top, "update-index", "--add", "--cacheinfo", f"160000,{library},{name}")
    modules = "".join(f'[submodule "{name}"]\npath = {name}\nurl = {url}\n' for name, url in urls.items())
    status, output, pod = fetch(f"{server.url}/private", commit(top, {".gitmodules": modules}), secret)
    assert (status, output) == (0, "")
    assert [(pod.at("/app") / name / "lib.py").read_text() for name in urls] == ["library"] * 2
    assert server.logins == {f"{user}:{PASSWORD}"}


@pytest.mark.parametrize(
    ("name", "sha", "secret", "words"),
    [
        ("private", None, None, "`secretRef`"),
        ("private", None, {"password": "s3cr-wrong"}, "`secretRef`"),
        ("absent", None, None, "no such repository"),
        ("private", SHA, {"password": PASSWORD}, "no such commit"),
    ],
)
def test_a_failure_ends_with_its_cause(server, fetch, name, sha, secret, words):
    made = commit(server.folder / "private", {"train.py": ""})
    status, output, _ = fetch(f"{server.url}/{name}", sha or made, secret)
    assert status == 1
    assert words in output.splitlines()[-1]


@pytest.mark.parametrize("way", ["redirect", "submodule"])
def test_no_other_server_gets_the_credentials(server, fetch, way):
    with on_loopback(server.folder, PASSWORD) as other:
        sha = commit(server.folder / "private", {"lib.py": ""})
        url = f"{server.url}/moved/{other.server_port}/private"
        if way == "submodule":
            commit(top := server.folder / "private-top", {"train.py": ""})
            git(top, "update-index", "--add", "--cacheinfo", f"160000,{sha},lib")
            sha = commit(top, {".gitmodules": f'[submodule "lib"]\npath = lib\nurl = {other.url}/private\n'})
            url = f"{server.url}/private-top"
        status, output, _ = fetch(url, sha, {"password": PASSWORD})
        assert (status, other.logins) == (1, set())
        assert f"could not read Username for '{other.url}'" in output


@pytest.mark.parametrize(
    ("entry", "key", "fix"),
    [
        ({"git": URL, "commit": "main"}, ".commit", "git rev-parse main"),
        ({"git": URL, "commit": 1234567}, ".commit", "git rev-parse 1234567"),
        ({"git": URL, "commit": "$(reboot)"}, ".commit", "git rev-parse BRANCH"),
        ({"git": URL, "branch": "main"}, "", "`commit`"),
        ({"git": URL}, "", "git rev-parse HEAD"),
        ({"git": "https://me:s3cr3t@example.com/a.git", "commit": SHA}, ".git", "secretRef"),
        ({"git": "https://s3cr3t@example.com/a.git", "commit": SHA}, ".git", "secretRef"),
        ({"git": "https://example.com/a.git?t=s3cr3t", "commit": SHA}, ".git", "https://"),
        ({"git": "https://me:s3cr3t/x@example.com/a.git", "commit": SHA}, ".git", "secretRef"),
        ({"git": "https://example.com/ml/a.git@main", "commit": SHA}, ".git", "`commit`"),
        ({"git": "https://example.com/ml/a/tree/main", "commit": SHA}, ".git", "before /tree/"),
        ({"git": f"https://example.com/ml/a/commit/{SHA}", "commit": SHA}, ".git", "before /commit/"),
        ({"git": "https://example.com/ml/sub/a/-/tree/main", "commit": SHA}, ".git", "before /-/"),
        ("https://me:s3cr3t@example.com/a.git", "", "git: URL"),
        ({"path": "git@example.com:ml/a.git"}, "", "git: URL"),
        ({"git": "git@example.com:ml/a.git", "commit": SHA}, ".git", "https://"),
        ({"git": "ssh://git@example.com/ml/a.git", "commit": SHA}, ".git", "https://"),
        ({"git": "--upload-pack=x", "commit": SHA}, ".git", "https://"),
        ({"git": "../local", "commit": SHA}, ".git", "https://"),
        ({"git": "git://example.com/a", "commit": SHA, **SECRET}, "", "https://"),
        ({"git": URL, "commit": SHA, "exclude": ["a"]}, "", "remove exclude"),
        ({"git": URL, "commit": SHA, "path": "a"}, "", "give one"),
    ],
)
def test_what_names_no_one_commit_safely_is_refused_with_the_fix(entry, key, fix):
    [finding] = planned({"/app": entry}).findings
    assert (finding.severity, finding.dotted_path) == ("error", f"jobs.j.files./app{key}")
    assert fix in finding.remedy
    assert "s3cr3t" not in str(finding)


@pytest.mark.parametrize("path", ["tree/a", "ml/tree", "ml/commit/", "ml/sub/tree/a.git", "ml/a/_git/b%20c"])
def test_a_repository_may_be_named_as_a_page_is(path):
    assert planned({"/app": {"git": f"https://example.com/{path}", "commit": SHA}}).findings == []


def test_only_the_fetching_container_has_the_secret_and_the_preflight_looks_for_it():
    run = run_of({"/app": {"git": URL, "commit": SHA, **SECRET}})
    [pod] = templates.pod_specs(run.runtime)
    assert run.files == []
    assert "repository" not in json.dumps([pod["containers"], run.job])
    [needed] = references.of_pod(pod)
    assert (needed.kind, needed.name, needed.keys[0][0]) == ("Secret", "repository", "password")


def test_another_commit_is_another_run_and_one_that_is_not_known_yet_is_planned():
    runs = [run_of({"/app": {"git": URL, "commit": sha}}) for sha in (SHA, "b" * 40, NOT_KNOWN)]
    assert len({run.revision for run in runs}) == len({run.runtime["metadata"]["name"] for run in runs}) == 3


def test_a_pod_that_forbids_root_fetches_as_another_user():
    run = run_of({"/app": {"git": URL, "commit": SHA}}, podSpec={"securityContext": {"runAsNonRoot": True}})
    [fetching] = templates.pod_specs(run.runtime)[0]["initContainers"]
    assert fetching["securityContext"] == {"runAsUser": 65534}


def test_a_repository_displaces_no_other_mount():
    [finding] = planned({"/dev/shm": {"git": URL, "commit": SHA}}).findings
    assert finding.rule == "storage-conflict"


@pytest.mark.parametrize("form", ["text", "json", "markdown"])
def test_a_refused_urls_credential_is_in_no_output(cli, tmp_path, form):
    files = {"/app": {"git": "https://s3cr3t@example.com/a.git", "commit": SHA}}
    (tmp_path / "c.yaml").write_text(documents.dump([cluster(jobs={"j": job(files=files)})]))
    result = cli("plan", tmp_path / "c.yaml", "--format", form)
    assert (result.status, "secretRef" in result.out) == (1, True)
    assert "s3cr3t" not in result.out + result.err


def test_a_program_gives_outputs_and_snake_case(register):
    def program():
        files = {
            "/app": {"git": URL, "commit": pulumi.Output.from_input(SHA), "secret_ref": {"name": "keys"}}
        }
        entry = job(files=files, files_image="example.com/git:1", setup="make", command=["torchrun", "a.py"])
        trainstack.TrainingPlatform("p", cluster("none", jobs={"j": entry}))

    [pinned] = [str(each.object) for each in register(program) if each.type.endswith(":TrainingRuntime")]
    assert all(f'"{text}"' in pinned for text in (SHA, "keys", "example.com/git:1", "make"))
