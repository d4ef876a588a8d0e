"""Commands that hide a crash. Real shells judge the rule, with a launcher that fails."""

import random
import subprocess

import pytest

from builders import check, cluster, job, mpi_spec, plan, rules, runtime, train_job

RULE = "exit-status-lost"
#: T stands for the launcher. Each of these is run under sh and bash.
PORTABLE = [
    *("T", "T;", "T # done", "cd /; T", "exec T", "exec T; echo", "T && echo ok", "T; echo ok", "T\necho ok"),
    *("T | tee log", "T 2>&1 | tee log && echo ok", "T | tee log || exit 1", "set -e; T | tee log", "! T"),
    *(
        "T || true",
        "T || :",
        "T || echo failed",
        "T || exit",
        "T || exit 1",
        "T || exit 0",
        "T; exit",
        "T; exit 0",
    ),
    *("set -e; T; echo", "set -eux; T; echo", "set -o errexit; T; echo", "set -e; set +e; T; echo"),
    *("set -e; T && echo ok; echo end", "set -e; T || true", "set -e; (T); echo", "(set -e; T; echo); echo"),
    *("T &", "T & wait", "T & wait $!", "T & pid=$!; wait $pid", 'T & pid=$!; wait "${pid}"; echo'),
    *("T & a=$!; sleep 0 & wait $a $!", "set -e; T & wait $!; echo", "sleep 0 & T", "T | tee log & wait $!"),
    *("T; rc=$?; echo; exit $rc", "T; rc=$?; echo $rc", "T; echo; rc=$?; exit $rc", "T; echo $?; exit $?"),
    *("rc=0; T || rc=$?; echo; exit $rc", "T || rc=$?; exit ${rc:-0}", "T; rc=$?; [ $rc -eq 0 ] || exit $rc"),
    *("T; rc=$?; [ $rc -eq 0 ] || echo failed", "T; echo $? >rc; exit $(cat rc)", "T; test -f done"),
    *("if T; then echo ok; fi", "if T; then echo ok; else exit 1; fi", "if ! T; then exit 1; fi; echo"),
    *("T; if [ $? -ne 0 ]; then echo failed; fi", "T; if [ $? -ne 0 ]; then exit 1; fi; echo ok"),
    *("if false; then :; elif true; then T; fi", "if true; then T | cat; fi", "{ T; echo; }", "{ T; } >log"),
    *("T || { echo failed; exit 1; }", "T || (echo failed; exit 1); echo", "T || T --again; exit"),
    *("for i in 1 2; do T && exit 0; done; exit 1", "for i in 1 2; do T && break; sleep 0; done"),
    *(
        "n=0; until T; do n=$((n+1)); [ $n -lt 3 ] || exit 1; done; echo",
        "case a in a|b) T;; *) :;; esac; echo",
    ),
    *(
        "T; case $? in 0) ;; *) exit 1;; esac",
        "f() { T; }; f",
        "f() { T; echo; }; f",
        "f() { exit 1; }; T || f; :",
    ),
    *(
        "trap 'exit $rc' EXIT; T; rc=$?; echo",
        "trap 'rm -f x' EXIT; T; echo",
        "sh -c 'T; echo'",
        "sh -ec 'T; echo'",
    ),
    *(
        "set -e; sh -c 'T | cat'",
        "sh -c 'T'; echo",
        "bash -eo pipefail -c 'T | cat; echo'",
        "CMD='T'; $CMD | cat",
    ),
    *("timeout 9 T | cat", "T | while read -r line; do echo $line; done", "T | tee log; grep -q saved log"),
    *("T; ls out || exit 1", "T; ls", "{ T; echo $? >rc; } | cat; exit $(cat rc)", "T; kill $$; echo"),
    *(". ./strict.sh; T; echo", ". ./venv/bin/activate; T; echo", 'T; rc=$?; sh -c "exit $rc"'),
]
BASH_ONLY = [
    "! { set -e; T; }",
    *(
        "set -o pipefail; T | tee log",
        "set -o pipefail; T | tee log; echo",
        "set -euo pipefail; T |& cat; echo",
    ),
    *("set -o pipefail; set +o pipefail; T | cat", "T | cat; exit ${PIPESTATUS[0]}", "T |& cat"),
    *("T | cat; echo; exit ${PIPESTATUS[0]}", "T | cat; exit ${PIPESTATUS[1]}", "T | cat; exit $PIPESTATUS"),
    *(
        'T | cat; all=("${PIPESTATUS[@]}"); echo; exit ${all[0]}',
        "T > >(tee log) 2>&1",
        "T > >(tee log); echo",
    ),
    *("exec > >(tee log) 2>&1; T", "T & wait -n", "T; rc=$?; (( rc == 0 )) && exit 0; exit 1"),
    *("trap 'exit 1' ERR; T; echo", "function f { T; return; }; f", "T; [[ $? == 0 && -d . ]]"),
    *("T & pids+=($!); for p in ${pids[@]}; do wait $p || exit; done; echo", "shopt -so errexit; T; echo"),
]


@pytest.fixture
def exits_0(tmp_path):
    """Run a command for real, and tell whether it exits 0 after its launcher has failed."""
    (tmp_path / "venv/bin").mkdir(parents=True)
    files = {
        "torchrun": f"#!/bin/sh\n: >>{tmp_path}/ran; exit 3",
        "strict.sh": "set -e",
        "venv/bin/activate": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def run(command):
        (tmp_path / "ran").unlink(missing_ok=True)
        env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, timeout=20)
        return done.returncode == 0 and (tmp_path / "ran").exists()

    return run


def command(shell, script):
    launched = script.replace("EXIT", "\0").replace("STATUS", "\1").replace("T", "torchrun train.py")
    return [shell, "-c", launched.replace("\0", "EXIT").replace("\1", "STATUS")]


def is_reported(words, **keys):
    return RULE in rules(check(runtime(), train_job(command=words, **keys)), "error")


@pytest.mark.parametrize(("shell", "scripts"), [("sh", PORTABLE), ("bash", PORTABLE + BASH_ONLY)])
def test_the_rule_agrees_with_the_shell(shell, scripts, exits_0):
    commands = [command(shell, script) for script in scripts]
    assert [words[2] for words in commands if is_reported(words) != exits_0(words)] == []


def random_script(rng, depth):
    if not depth:
        return rng.choice(
            ["T", "T", "true", "false", "echo", "rc=$?", "exit $rc", "exit", "set -e", "set +e"]
        )
    forms = [
        "A; B",
        "A; B",
        "A && B",
        "A || B",
        "{ A; } | { B; }",
        "(A)",
        "! { A; }",
        "{ { A; } & wait $!; }",
    ]
    forms += ["if A; then B; fi", "if A; then :; else B; fi", "set -o pipefail; A"]
    parts = {name: random_script(rng, rng.randrange(depth)) for name in "AB"}
    return "".join(parts.get(letter, letter) for letter in rng.choice(forms))


def test_it_agrees_with_bash_on_random_scripts(exits_0):
    rng = random.Random(0)
    # Nothing writes to a pipe, or it might die of SIGPIPE.
    scripts = ["rc=0; " + random_script(rng, 4).replace("echo", "echo >&2") for _ in range(500)]
    commands = [command("bash", script) for script in scripts if "T" in script]
    assert [words[2] for words in commands if is_reported(words) != exits_0(words)] == []


@pytest.mark.parametrize(
    ("script", "lost"),
    [
        ("accelerate launch train.py | tee log", True),
        ("deepspeed train.py; echo done", True),
        ("python -m torch.distributed.run train.py || true", True),
        ("tune run full_finetune --config a; echo done", True),
        ("python main.py; aws s3 sync out s3://a/b", True),
        ("python train.py; python evaluate.py", True),
        ("torchrun first.py; torchrun second.py", True),
        ("cd /app; bash -x run.sh 2>&1 | tee log", True),
        ("./setup.sh; ./train.sh; ./upload.sh", True),
        ("llamafactory-cli train sft.yaml | tee log", True),
        ("./setup.sh; ./run.sh", False),
        ("mytool fit || exit; ./notify.sh || true", False),
        ("python train.py || exit; python notify.py || true", False),
        ("hostname; echo done", False),
        ("training-agent & python main.py", False),
        ("torchrun train.py || torchrun train.py --resume", False),
        ("python prepare.py; torchrun train.py", False),
        ("python prepare.py; ./train.sh", False),
        ("python -m pip list | tee log", False),
        ("torchrun --help | head; torchrun train.py", False),
        ("torchrun train.py; ./finish.sh $?", False),
        ("torchrun train.py; sleep infinity", False),
        ("(" * 9999 + "torchrun train.py | cat", False),
        ("if a; then " * 999 + "torchrun train.py; echo" + "; fi" * 999, False),
    ],
    ids=lambda value: str(value)[:60],
)
def test_which_programs_count_as_training(script, lost):
    assert is_reported(["bash", "-c", script]) == lost


def test_options_from_outside_the_script_and_scripts_of_ranks():
    script = "torchrun train.py | tee log"
    assert not is_reported(["bash", "-o", "pipefail", "-c"], args=[script])
    assert not is_reported(["bash", "-c", script], env=[{"name": "SHELLOPTS", "value": "pipefail"}])
    ranks = ["mpirun", "sh", "-c", "python main.py | tee log"]
    assert RULE in rules(check(runtime(mpi_spec()), train_job(command=ranks)))


def test_the_plan_names_the_key_and_the_printed_cure_works(exits_0):
    script = "torchrun train.py | tee log; echo done"
    result = plan(cluster(jobs={"sft": job(command=["sh", "-c"], args=[script])}))
    [finding] = [each for each in result.findings if each.severity == "error"]
    assert (finding.rule, finding.dotted_path) == (RULE, "jobs.sft.args")
    cured = finding.remedy.partition("[")[2].partition("]")[0].replace("SCRIPT", script).split(", ")
    assert not exits_0(cured)
    for keys in ({"command": cured}, {"command": ["sh", "-c", script], "ignore": [RULE]}):
        assert not rules(plan(cluster(jobs={"sft": job(**keys)})), "error")


PIPED = "torchrun train.py | tee log\n"


def shipped(folder, text, words, mode=0o755, **keys):
    """The rule's findings for a job that has this text as /app/run.sh."""
    (folder / "app").mkdir(exist_ok=True)
    (folder / "app/run.sh").write_text(text)
    (folder / "app/run.sh").chmod(mode)
    keys = {"files": {"/app": str(folder / "app")}, "command": words, **keys}
    return [each for each in plan(cluster(jobs={"j": job(**keys)})).findings if each.rule == RULE]


@pytest.mark.parametrize(
    "text",
    [
        *(f"#!/bin/bash\n{start}{PIPED}" for start in ("", "set -e\n", "set -eo pipefail\n")),
        *(f"#!{line}\ntorchrun train.py\necho\n" for line in ("/bin/sh", "/bin/sh -e", "/usr/bin/env bash")),
        f"#!/usr/bin/env -S bash -o pipefail\n{PIPED}",
    ],
)
def test_a_shipped_script_is_judged_as_the_shell_runs_it(tmp_path, exits_0, text):
    for words in (
        ["/app/run.sh"],
        ["bash", "/app/run.sh"],
        ["bash", "-eo", "pipefail", "/app/run.sh"],
        ["sh", "-c", "cd /app && bash run.sh"],
        ["sh", "-c", "cd /app; exec ./run.sh"],
        ["bash", "-c", "set -eo pipefail; export SHELLOPTS; bash /app/run.sh"],
    ):
        found = [each.severity for each in shipped(tmp_path, text, words)]
        assert found == ["error"] * exits_0([word.replace("/app", f"{tmp_path}/app") for word in words]), (
            words
        )


@pytest.mark.parametrize(
    "script",
    [
        *("bash run.sh", "cd $DIR; bash run.sh", "(cd /app); bash run.sh", "cd /app; cd sub; bash run.sh"),
        *("[ -d /a ] && cd /app; bash run.sh", "cd /app; . ./env.sh; bash run.sh", "cd /app; run.sh"),
        *("bash -n /app/run.sh", "cd /app; uv run --directory /a bash run.sh", "bash /app/$A/../run.sh"),
    ],
)
def test_a_script_that_may_be_another_is_not_judged(tmp_path, script):
    assert not shipped(tmp_path, f"#!/bin/sh\n{PIPED}", ["sh", "-c", script])


def test_what_decides_whether_a_shipped_script_runs(tmp_path):
    [finding] = shipped(tmp_path, PIPED, ["bash", "run.sh"], workingDir="/app")
    assert finding.dotted_path == "jobs.j.command"
    assert "/app/run.sh" in finding.message
    assert "set -eo pipefail" in finding.remedy
    assert shipped(tmp_path, PIPED, ["mpirun", "bash", "/app/run.sh"])
    assert not shipped(tmp_path, PIPED, ["/app/run.sh"])
    assert not shipped(tmp_path, f"#!/bin/sh\n{PIPED}", ["/app/run.sh"], mode=0o644)
    assert not shipped(tmp_path, "bash /app/run.sh\n" * 300, ["bash", "/app/run.sh"])
    [finding] = shipped(tmp_path, f"case $1 in train) {PIPED};; esac", ["bash", "/app/run.sh", "prepare"])
    assert finding.severity == "warning"

    (tmp_path / "app/run.sh").write_text(PIPED)
    shared = {"recipe": "torch", "files": {"/app": str(tmp_path / "app")}}
    assert RULE in rules(plan(cluster(runtime=shared, jobs={"j": job(command=["sh", "/app/run.sh"])})))
    (tmp_path / "own.sh").write_text("torchrun train.py")
    own = job(command=["sh", "/app/run.sh"], files={"/app/run.sh": str(tmp_path / "own.sh")})
    assert RULE not in rules(plan(cluster(runtime=shared, jobs={"j": own})))
