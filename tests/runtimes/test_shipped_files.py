"""What a folder in `files` leaves out, and what it refuses."""

import random
import subprocess

import pytest

from builders import cluster, job, plan
from trainstack.kube import documents
from trainstack.trainer import templates

KEY = f"-----BEGIN OPENSSH PRIVATE KEY-----\n{'b3BlbnNzaC1rZXktdjEAAAAA' * 3}\n-----END OPENSSH PRIVATE KEY-----\n"
TOKEN = "hf_" + "aB3dE6gH9j" * 3 + "kLmN"


def git(folder, *words):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def planned(folder, **more):
    return plan(cluster("none", jobs={"j": job(files={"/app": str(folder), **more})}))


def shipped(folder, **more):
    result = planned(folder, **more)
    assert result.findings == []
    [pod] = templates.pod_specs(result.jobs["j"].run.runtime)
    return {item["path"] for each in pod["volumes"] for item in each.get("configMap", {}).get("items", ())}


@pytest.fixture(params=["git", "no git", "no repository"])
def top(request, tmp_path, monkeypatch):
    if request.param != "no repository":
        git(tmp_path, "init")
    if request.param == "no git":
        monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    return tmp_path


def test_what_git_ignores_stays_behind(top):
    names = "train.py prod.env .netrc wandb/run/x a.log keep.log sub/b.log sub/local.json local.json :odd.log"
    write(top / "app", dict.fromkeys(names.split(), ""))
    rules = "\ufeff*.env\r\n.netrc\r\nwandb/\r\n*.log\r\n.gitignore\r\n!\r\n"
    write(top, {".gitignore": rules, "app/.gitignore": "!keep.log\n/local.json\n"})
    assert shipped(top / "app") == {"train.py", "keep.log", "sub/local.json"}
    assert "prod.env" in shipped(top / "app", **{"/etc/prod.env": str(top / "app/prod.env")})


def test_an_ignored_folder_with_its_own_entry_ships_less_what_other_rules_ignore(top):
    write(top, {".gitignore": "build/\n*.log\n", "build/app/train.py": "", "build/app/a.log": ""})
    assert shipped(top / "build/app") == {"train.py"}


def test_tracked_files_ship_and_each_repository_has_its_own_rules(tmp_path, monkeypatch):
    write(tmp_path, {".gitignore": "*.py\n"})
    top = tmp_path / "top"
    write(
        top / "app",
        dict.fromkeys(["a.py", "mine", "data/kept.csv", "data/big.csv", "lib/x.csv", "lib/y"], ""),
    )
    for each in (top, top / "app/lib"):
        git(each, "init")
    write(
        top, {".gitignore": "*.csv\ndata/\n", ".git/info/exclude": "mine", "app/lib/.git/info/exclude": "y"}
    )
    git(top, "add", "--force", "app/data/kept.csv")
    # As in a hook.
    monkeypatch.setenv("GIT_DIR", ".git")
    assert shipped(top / "app") == {"a.py", "data/kept.csv", "lib/x.csv"}


@pytest.mark.parametrize("seed", range(30))
def test_without_git_the_rules_are_still_gits(tmp_path, monkeypatch, seed):
    choose = random.Random(seed)
    folders = ["", "app/", "app/a/", "app/a/b/", "app/b/"]
    patterns = [
        "*.log",
        "x*",
        "/x.py",
        "a/",
        "b",
        "/b",
        "a/*",
        "**/b/*.py",
        "a/**/y.log",
        "*.p[xy]",
        "?.log",
        "a/b/",
        "app/a",
        "b/**",
        "*",
        "*/",
    ]
    write(tmp_path, {folder + name: "" for folder in folders for name in ("x.py", "y.log", "z")})
    for folder in folders:
        # Git would take the entry's own folder for ignored, and we do not.
        usable = patterns if folder else patterns[:-2]
        lines = [choose.choice(["", "", "!"]) + each for each in choose.sample(usable, choose.randrange(4))]
        write(tmp_path, {f"{folder}.gitignore": "\n".join([*lines, "!/z"])})
    git(tmp_path, "init")
    expected = set(git(tmp_path / "app", "ls-files", "--others", "--exclude-standard").split())
    assert shipped(tmp_path / "app") == expected
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    assert shipped(tmp_path / "app") == expected


def test_ignored_files_are_no_change_against_the_commit(cli, tmp_path):
    data = cluster("none", jobs={"j": job(files={"/app": "app"})})
    write(tmp_path, {"c.yaml": documents.dump([data]), ".gitignore": "wandb/\n", "app/train.py": ""})
    for words in ("init", "add .", "commit -m first"):
        git(tmp_path, *words.split())
    write(tmp_path, {"app/wandb/debug.log": ""})
    review = cli("plan", tmp_path / "c.yaml", "--base-ref", "HEAD", "--format", "json").json()
    assert (review["changes"], review["jobs"][0]["earlierRuntime"]) == ([], False)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("keys/id_ed25519", "x"),
        (".netrc", "machine api.wandb.ai login user password s3cr3t"),
        (".aws/credentials", "[default]"),
        ("deploy.txt", KEY),
        ("old.pem", KEY.replace("-\nb", "-\r\nProc-Type: 4,ENCRYPTED\r\nDEK-Info: AES-128-CBC,0A\r\n\r\nb")),
        ("account.json", '{"private_key": "' + KEY.replace("\n", "\\n") + '"}'),
        ("hf.txt", TOKEN + "\n"),
        ("prod.env", "LR=1\nDB_PASSWORD=s3cr3t\n"),
        (".envrc", "export WANDB_API_KEY='s3cr3t'\n"),
        (".env-prod", "DB_PASSWORD=s3cr3t\n"),
        ("prod.env.local", "DB_PASSWORD=s3cr3t\n"),
        (".npmrc", "//example.com/:_authToken=s3cr3t\n"),
        ("credentials.json", '{"client_secret": "s3cr3t"}'),
        ("conf/secrets.yaml", "password: s3cr3t\n"),
    ],
)
def test_a_credential_is_refused_unless_it_has_an_entry_of_its_own(tmp_path, name, content):
    write(tmp_path, {"train.py": "", name: content})
    [finding] = planned(tmp_path).findings
    assert (finding.rule, finding.severity) == ("files-hold-credential", "error")
    assert name in finding.message
    assert "s3cr3t" not in str(finding)
    assert shipped(tmp_path, **{"/etc/own": str(tmp_path / name)})


def test_code_that_deals_with_credentials_ships(tmp_path):
    files = {
        "credentials.py": 'password = input()\nHEADER = "-----BEGIN RSA PRIVATE KEY-----"\ntoken = "abc"\n',
        "kubeconfig.py": "token = user.token",
        "id_rsa.pub": "ssh-rsa AAAA",
        "ca.pem": KEY.replace("OPENSSH PRIVATE KEY", "CERTIFICATE"),
        "tokenizer_config.json": '{"eos_token": "</s>", "token": "the"}',
        "train.env": "MAX_TOKENS=4096\nHF_TOKEN=$HF_TOKEN\nWANDB_API_KEY=\n",
        "secrets.example.yaml": "password: changeme\n",
        ".pylintrc": "[MAIN]\njobs=2\n",
    }
    write(tmp_path, files)
    assert shipped(tmp_path) == set(files)


@pytest.mark.parametrize("target", [".env", "local/settings.json", "local"])
def test_a_link_does_not_bring_back_what_is_left_out(top, target):
    write(top / "app", {".gitignore": "local/", ".env": "A=1", "local/settings.json": "", "train.py": ""})
    (top / "app/config").symlink_to(target)
    [finding] = planned(top / "app").findings
    assert f"links to {target}, which is left out" in finding.message


def test_links_within_the_folder_ship_and_an_editors_lock_does_not(top):
    write(top / "app", {"lib/t.py": ""})
    (top / "app/same").symlink_to("lib")
    (top / "app/lib/.#t.py").symlink_to("me@laptop.1234:1700000000")
    assert shipped(top / "app") == {"lib/t.py", "same/t.py"}
