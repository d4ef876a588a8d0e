"""`plan --base`: what a reviewer reads."""

import copy
import os
import re
from collections import Counter

import pytest
from markdown_it import MarkdownIt

from builders import GPU, ROOT, SCHEDULERS, cluster, job
from trainstack.analysis import rules
from trainstack.analysis.verdicts import Analysis
from trainstack.kube import documents

KEPT = {"kept": job(), "paused": job()}


@pytest.fixture
def review(cli, tmp_path):
    def run(before, after, form="markdown", *more):
        for name, data in (("old", before), ("new", after)):
            (tmp_path / f"{name}.yaml").write_text(documents.dump([data]) if data else "")
        return cli("plan", tmp_path / "new.yaml", "--base", tmp_path / "old.yaml", "--format", form, *more)

    return run


BEFORE = cluster(team={"quota": {"h100": 32}}, jobs={**KEPT, "grown": job(), "gone": job()})
AFTER = cluster(
    team={"quota": {"h100": 48}},
    jobs={**KEPT, "paused": job(suspend=True), "grown": job(numNodes=3), "new": job()},
)


def test_each_job_has_its_change(review):
    changes = {each["name"]: each["change"] for each in review(BEFORE, AFTER, "json").json()["jobs"]}
    assert changes == {
        "kept": "same",
        "paused": "update",
        "grown": "restart",
        "new": "create",
        "gone": "delete",
    }
    assert {each["change"] for each in review(None, AFTER, "json").json()["jobs"]} == {"create"}
    assert "allowStop: [research/grown@" in review(BEFORE, AFTER, "text").out


def test_a_runtime_edit_restarts_nothing_and_says_who_stays_behind(review):
    edited = cluster(
        runtime={"recipe": "torch", "resourcesPerNode": {"nvidia.com/gpu": 2}},
        jobs={"kept": job(), "new": job()},
    )
    result = review(cluster(jobs={"kept": job()}), edited, "json").json()
    assert [(j["change"], j["earlierRuntime"], j["gpus"]) for j in result["jobs"]] == [
        ("same", True, 8),
        ("create", False, 2),
    ]
    assert [(f["rule"], f["path"]) for f in result["findings"]] == [("stays-on-earlier-runtime", "jobs.kept")]


def test_respelling_a_job_changes_nothing(review):
    before = cluster(
        jobs={"a": job(env={"A": 1, "B": "2"}, resourcesPerNode={"memory": "1Gi", "nvidia.com/gpu": 1})}
    )
    after = cluster(
        jobs={
            "a": job(
                run=1, resourcesPerNode={"nvidia.com/gpu": "1", "memory": "1024Mi"}, env={"B": 2, "A": "1"}
            )
        }
    )
    assert review(before, after, "json").json()["jobs"][0]["change"] == "same"


def verdicts(result):
    return {each["name"]: each["verdict"] for each in result.json()["jobs"]}


def test_jobs_of_both_files_hold_their_gpus_first(review):
    before = cluster(jobs={"old": job(numNodes=6)})
    after = cluster(jobs={"new": job(numNodes=4, priority="urgent"), "old": job(numNodes=6)})
    after["scheduler"]["priorities"] = {"urgent": 100}
    assert verdicts(review(before, after, "json")) == {"old": "starts", "new": "waits"}


def test_a_running_job_comes_before_one_that_waits_or_restarts(review):
    jobs = {"first": job(numNodes=3), "big": job(numNodes=6), "small": job(numNodes=3), "grown": job()}
    after = {"grown": job(numNodes=6), "big": jobs["big"], "small": jobs["small"]}
    assert verdicts(review(cluster(jobs=jobs), cluster(jobs=after), "json")) == {
        "grown": "waits",
        "big": "waits",
        "small": "starts",
        "first": "starts",
    }


def test_a_job_on_an_earlier_runtime_holds_what_it_was_given(review):
    smaller = {"recipe": "torch", "resourcesPerNode": {"nvidia.com/gpu": 2}}
    after = cluster(runtime=smaller, jobs={"old": job(numNodes=8), "new": job()})
    result = review(cluster(jobs={"old": job(numNodes=8)}), after, "json")
    assert verdicts(result) == {"old": "starts", "new": "waits"}


def edited(data, **values):
    """A copy with the values set, each at a path such as pools__h100__spot. None removes the key."""
    data = copy.deepcopy(data)
    for path, value in values.items():
        *parents, last = path.split("__")
        place = data
        for key in parents:
            place = place.setdefault(key, {})
        place.pop(last) if value is None else place.update({last: value})
    return data


def sections(comment):
    return dict(re.findall(r"(?ms)^### (.*?)\n(.*?)(?=^### |\Z)", comment))


STOPS, ACCESS, MONEY, OTHER = "What stops or is evicted", "Access", "Money and GPUs", "Other changes"
BASE = edited(
    cluster(team={"groups": ["ml"], "quota": {"h100": 64}}, jobs={"a": job()}),
    pools__h100__price=80,
    teams__vision={"groups": ["cv"]},
)


def test_the_comment_shows_before_and_after(review):
    text = review(BEFORE, AFTER).out
    assert "**1 job to restart, 1 to delete, 1 to update, 1 to create, 1 other change.**" in text
    assert (
        "- Restarts job `grown`: 1 → 3 pods, 8 → 24 GPUs on `h100`; starts. "
        "If unfinished, this needs `allowStop: [research/grown@" in text
    )
    assert "| `h100` | `research` | 32 → 48 | 32 → 40 | 0 → 8 |" in text
    assert "`kept`" not in text


@pytest.mark.parametrize(
    ("edit", "title", "words"),
    [
        ({"pools__h100__spot": True}, STOPS, "`spot` `false` → `true` (the cloud can take"),
        ({"pools__h100__nodes": 4}, STOPS, "`nodes` `8` → `4`"),
        ({"pools__h100__taints": ["a=b:NoSchedule"]}, STOPS, "→ `[a=b:NoSchedule]`"),
        ({"jobs__a": None}, STOPS, "Removes job `a`"),
        ({"jobs__a__suspend": True}, STOPS, "starts → waits"),
        ({"teams__vision": None}, STOPS, "Removes team `vision`"),
        ({"teams__research__quota": {"h100": 4}}, STOPS, "starts → never"),
        ({"teams__research__namespace": "lab"}, STOPS, "changed `namespace`"),
        ({"allowStop": ["research/a@1"]}, STOPS, "gains `research/a@1`"),
        ({"scheduler__kind": "none"}, STOPS, "Operator `volcano`"),
        ({"teams__research__groups": ["all"]}, ACCESS, "`groups` gains `all`, `groups` loses `ml`"),
        ({"teams__vision": None}, ACCESS, "`groups` loses `cv`"),
        ({"teams__new": {"groups": ["interns"]}}, ACCESS, "gains `interns`"),
        ({"jobs__b": job(serviceAccount="admin")}, ACCESS, "`serviceAccount: admin`"),
        ({"jobs__b": job(volumes={"v": {"mountPath": "/h", "hostPath": "/"}})}, ACCESS, "hostPath: /`"),
        ({"runtimes__torch__podSpec": {"hostNetwork": True}}, ACCESS, "`podSpec.hostNetwork`"),
        ({"jobs__b": job(numNodes=2)}, MONEY, "80.00 → 240.00 (+160.00) for the jobs that start"),
        ({"jobs__b": job(numNodes=8)}, MONEY, "0.00 → 640.00 (+640.00) for the jobs that wait"),
        ({"jobs__a": None}, MONEY, "80.00 → 0.00 (-80.00)"),
        ({"pools__h100__nodes": 10}, MONEY, "640.00 → 800.00 (+160.00) for the pools at full size"),
        ({"pools__h100__price": 40}, MONEY, "80.00 → 40.00 (-40.00)"),
        ({"pools__system__nodes": 2}, MONEY, "for lack of a price: `system`"),
        ({"teams__research__quota": None}, MONEY, "64 → no limit"),
        ({"scheduler__priorities": {"urgent": 9}}, OTHER, "`scheduler.priorities.urgent` unset → `9`"),
        ({"trainer__version": "2.2"}, OTHER, "Operator `trainer`: `release` `2.3.0` → `2.2"),
        ({"jobs__a__waitFor": "start"}, OTHER, "Job `a`: `waitFor` unset → `start`"),
        ({"runtimes__torch__env": {"A": "1"}}, OTHER, "until their next run, 1 job: `a`"),
    ],
)
def test_a_change_is_under_its_consequence_and_fits_a_screen(review, edit, title, words):
    text = review(BASE, edited(BASE, **edit)).out
    assert words in sections(text)[title]
    assert len([line for line in text.splitlines() if line]) <= 20


def test_the_gravest_comes_first_in_every_format(review):
    after = edited(
        BASE,
        ignore=["undecided"],
        pools__h100__price=90,
        teams__vision__groups=["all"],
        pools__h100__spot=True,
    )
    assert list(sections(review(BASE, after).out))[:4] == [STOPS, ACCESS, MONEY, OTHER]
    text = review(BASE, after, "text").out
    assert re.search(
        r"(?s)STOPS.*spot false → true.*ACCESS.*gains all.*MONEY.*80.00 → 90.00.*OTHER.*undecided", text
    )
    document = review(BASE, after, "json").json()
    assert document["changes"] == [
        {"consequence": "stops", "path": "pools.h100.spot", "before": False, "after": True},
        {"consequence": "access", "path": "teams.vision.groups", "before": ["cv"], "after": ["all"]},
        {"consequence": "money", "path": "pools.h100.price", "before": 80, "after": 90},
        {"consequence": "other", "path": "ignore", "before": [], "after": ["undecided"]},
    ]
    assert document["costPerHour"]["after"] == {"starting": 90, "waiting": 0, "pools": 720}


def test_no_change_is_two_lines_however_many_warnings_there_were(review):
    noisy = cluster(
        jobs={
            f"j{n}": job(image="example.com/a:1", command=["python", "t.py"], numNodes=2) for n in range(30)
        }
    )
    text = review(noisy, noisy).out
    assert "**No changes.** 0 errors, 30 warnings" in text
    assert len(text.strip().splitlines()) == 3


def test_a_job_that_comes_after_another_does_not_cost_beside_it(review):
    costs = review(BASE, edited(BASE, jobs__b=job(after=["a"])), "json").json()["costPerHour"]["after"]
    assert (costs["starting"], costs["waiting"]) == (80, 80)


def test_a_renamed_team_is_not_removed(review):
    team = {**BASE["teams"]["research"], "namespace": "research"}
    after = edited(BASE, teams__research=None, teams__lab=team, jobs__a__team="lab")
    parts = sections(review(BASE, after).out)
    assert STOPS not in parts
    assert "Team `lab`: `name` `research` → `lab`" in parts[OTHER]


def test_dropping_a_default_that_overrides_the_runtime_is_a_change(review):
    before = edited(
        BASE,
        runtimes__torch__workspace={"disposable": True},
        jobs__a__workspace={"size": "1Gi", "disposable": False},
    )
    text = review(before, edited(before, jobs__a__workspace__disposable=None)).out
    assert "`workspace.disposable` `false` → unset" in sections(text)[STOPS]


def test_stating_a_price_spends_nothing(review):
    text = review(edited(BASE, pools__h100__price=None), BASE).out
    assert "80.00, as before, for the jobs that start." in text


@pytest.mark.parametrize("scheduler", ["kueue", "volcano"])
def test_a_new_owner_evicts_a_borrower_of_both_files(review, scheduler):
    before = edited(
        cluster(scheduler, jobs={"borrower": job(numNodes=8, preemptible=True)}),
        scheduler__reclaim=True,
        teams={
            "research": {"quota": {"h100": 32}, "borrow": {"h100": 32}},
            "vision": {"quota": {"h100": 32}},
        },
    )
    after = edited(before, jobs={"owner": job(team="vision", numNodes=2), **before["jobs"]})
    owner, borrower = review(before, after, "json").json()["jobs"]
    assert (owner["preempts"], owner["verdict"], borrower["verdict"]) == (
        ["research/borrower"],
        "starts",
        "waits",
    )
    text = review(before, after).out
    assert "**1 job to evict, 1 to create.**" in text
    assert re.search("Evicts job `borrower`.*`vision/owner`", sections(text)[STOPS])
    assert "No changes" in review(after, after).out


def test_a_sweep_is_one_item_unless_expanded(review):
    before = cluster(jobs={"tune": job(sweep={"LR": [1, 2, 3]})})
    after = edited(before, jobs__tune__sweep={"LR": [2, 3, 4, 5]})
    text = review(before, after).out
    assert "- Sweep `tune`: 5 jobs (1 to delete, 2 to create, 2 unchanged); 3 → 4 pods" in text
    assert "`sweep.LR` `[1, 2, 3]` → `[2, 3, 4, 5]`" in text
    expanded = review(before, after, "markdown", "--expand").out
    assert re.findall(r"- (\w+) job `tune-lr-(\d)", expanded) == [
        ("Removes", "1"),
        ("Adds", "4"),
        ("Adds", "5"),
    ]


def test_a_change_deep_in_a_long_value_is_shown(review):
    script = "echo preparing\n" * 500
    before = cluster(jobs={"a": job(command=["sh", "-c", f"{script}rm -r /tmp/x\n{script}"])})
    after = edited(before, jobs__a__command=["sh", "-c", f"{script}rm -r /data\n{script}"])
    text = review(before, after).out
    assert re.search(r"`….*rm -r /tmp/x.*…` → `….*rm -r /data.*…`", text)
    assert len(text) < 1000


def test_an_order_that_means_something_is_shown(review):
    before = edited(cluster(), pools__h100__topology={"zone": 4, "rack": 4})
    after = edited(before, pools__h100__topology={"rack": 4, "zone": 4})
    assert "`[zone, rack]` → `[rack, zone]`" in review(before, after).out


def test_another_checkout_changes_only_what_its_files_do(cli, tmp_path):
    data = cluster(jobs={"a": job(files={"/app": "./src"})}, operators={"trainer": {"chart": "./chart"}})
    for name in ("old", "new"):
        (tmp_path / name / "src").mkdir(parents=True)
        (tmp_path / name / "src/train.py").write_text("pass")
        (tmp_path / name / "c.yaml").write_text(documents.dump([data]))
    words = ("plan", tmp_path / "new/c.yaml", "--base", tmp_path / "old/c.yaml", "--format", "json")
    assert cli(*words).json()["changes"] == []
    (tmp_path / "new/src/train.py").write_text("print()")
    assert [each["path"] for each in cli(*words).json()["changes"]] == ["jobs.a", "jobs.a.files.contents"]


@pytest.mark.parametrize(
    "content", [b"cluster: {name: c}\nbogus: 1", b"a: [", b"\xff\x00", b"- 1", None, "folder"]
)
def test_a_bad_base_does_not_turn_the_mending_change_red(cli, tmp_path, content):
    new, old = tmp_path / "new.yaml", tmp_path / "old.yaml"
    new.write_text(documents.dump([BASE]))
    if content:
        old.mkdir() if content == "folder" else old.write_bytes(content)
    result = cli("plan", new, "--base", old, "--format", "json")
    assert result.status == 0
    assert [(f["rule"], f["severity"], f["file"]) for f in result.json()["findings"]] == [
        ("bad-base", "note", str(old))
    ]
    assert verdicts(result) == {"a": "starts"}
    for form in ("text", "markdown"):
        result = cli("plan", new, "--base", old, "--format", form)
        assert (result.status, "judged alone" in result.out) == (0, True)


def test_a_malformed_entry_is_neither_removed_nor_silently_new(review):
    good = edited(BASE, jobs__tune=job(sweep={"LR": [1, 2]}))
    broken = edited(good, teams__vision__grups=[], jobs__tune__bogus=1)
    breaking = review(good, broken)
    assert (breaking.status, "Removes" in breaking.out, "to delete" in breaking.out) == (1, False, False)
    mending = review(broken, good)
    assert (mending.status, "not a full comparison" in mending.out) == (0, True)
    assert "No changes" in review(broken, broken).out


def test_a_new_cluster_is_shown_whole(review):
    text = review(None, {**BASE, "cluster": {"name": "prod"}}).out
    assert all(
        words in text for words in ("`cluster.name: prod`", "Adds pool `h100`", "gains `cv`", "Adds job `a`")
    )
    assert "\n- \n" not in text


HOSTILE = [
    "x` | <img src=a> @all\n# [a](b) ``",
    "`" * 100 + "<img src=a>",
    "</details><!--",
    "a\u202eb\r\n\n- @all",
    "\\",
]


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text(review, text):
    after = edited(
        BASE,
        cluster__name=text,
        teams__research__groups=[text],
        jobs={text: job(), "a": job(args=[text], env={"A": text}), "b": job(team=text, podSpec={text: text})},
        allowStop=[text],
    )
    comment = review(BASE, after).out
    blocks = MarkdownIt().enable("table").parse(comment)
    spans = [span for block in blocks for span in block.children or ()]
    assert not {"html_block", "html_inline", "link_open", "image", "fence"} & {
        each.type for each in blocks + spans
    }
    prose = "".join(span.content for span in spans if span.type == "text")
    assert not re.search(r"[@<`\\]", prose)
    assert "\u202e" not in comment


SECRETS = [
    {"cluster__kubeconfig": "users:\n- user: {client-key-data: s3cr3t}"},
    {"jobs__a__env": {"HF_TOKEN": "s3cr3t"}},
    {"jobs__b": job(env={"WANDB_API_KEY": "s3cr3t"})},
    {"jobs__a__env": {"DB": "postgres://me:s3cr3t@db/x"}},
    {"jobs__a__args": ["--hub-token", "s3cr3t"]},
    {"jobs__a__command": ["sh", "-c", "PASSWORD=s3cr3t train --api-key s3cr3t"]},
    {"jobs__a__podSpec": {"containers": [{"name": "node", "env": [{"name": "TOKEN", "value": "s3cr3t"}]}]}},
    {"operators__trainer__values": {"registry": {"credentials": {"basic": "s3cr3t"}}}},
]


@pytest.mark.parametrize("edit", SECRETS)
def test_a_credential_is_hidden_and_its_change_is_not(review, edit):
    with_secret = edited(BASE, **edit)
    rotated = documents.parse(documents.dump([with_secret]).replace("s3cr3t", "s3cr3t2"), "rotated")[0]
    for pair in ((BASE, with_secret), (with_secret, rotated), (None, with_secret), (with_secret, BASE)):
        text = review(*pair).out
        assert "s3cr3t" not in text + str(review(*pair, "json").json()["changes"])
        assert "(hidden)" in text or "Removes job" in text


def test_what_only_names_a_secret_is_shown(review):
    keys = {"env": {"MAX_TOKENS": 512}, "secretEnv": {"HF_TOKEN": {"name": "hub", "key": "token"}}}
    text = review(BASE, edited(BASE, jobs__b=job(**keys))).out
    assert "`env.MAX_TOKENS: 512`" in text
    assert "`secretEnv.HF_TOKEN.name: hub`" in text


def test_a_huge_change_fits_and_hides_no_section(review):
    small = {"resourcesPerNode": {GPU: 1}}
    before = edited(BASE, jobs={f"old-{n}": job(**small) for n in range(600)})
    jobs = {f"new-{n}": job(**small, env={"A": "訓" * 2000}) for n in range(100)}
    jobs["wide"] = job(env={f"V{n}": n for n in range(3000)})
    jobs |= {f"bad-{n}": job(numNodes=99) for n in range(200)}
    after = edited(before, jobs=jobs, teams__vision__groups=["everyone"], ignore=["undecided"])
    text = review(before, after).out
    assert 50_000 < len(text.encode()) < 65_000
    parts = sections(text)
    assert "gains `everyone`" in parts[ACCESS]
    assert "gains `undecided`" in parts[OTHER]
    [left_out] = re.findall(r"Left out, to fit GitHub's limit:\*\* (\d+) to delete", parts[STOPS])
    assert parts[STOPS].count("- Removes job") + int(left_out) == 600


def test_the_readme_shows_a_real_comment(cli):
    example, readme = ROOT / "examples/review", ROOT / "README.md"
    comment = cli(
        "plan", example / "after.yaml", "--base", example / "before.yaml", "--format", "markdown"
    ).out
    quoted = "".join(f"> {line}".rstrip() + "\n" for line in comment.strip().splitlines())
    text = readme.read_text(encoding="utf-8")
    shown = re.search(r"(?ms)^## A pull request$.*?((?:^>[^\n]*\n)+)", text)[1]
    if "TRAINSTACK_REWRITE_GOLDENS" in os.environ:
        readme.write_text(text.replace(shown, quoted), encoding="utf-8")
    else:
        assert shown == quoted, "if the change is meant, run `make goldens`"


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize(
    ("edit", "rechecked"),
    [
        ({"jobs__a__numNodes": 2, "pools__h100__price": 1}, {"a"}),
        ({"runtimes__torch__env": {"A": "1"}}, {"a", "warned", "huge"}),
        ({"pools__h100__allocatable__memory": "900Gi"}, {"a", "warned", "huge"}),
        ({"trainer__version": "2.2"}, {"a", "warned", "huge"}),
    ],
)
def test_only_what_may_differ_is_checked_twice(review, monkeypatch, scheduler, edit, rechecked):
    jobs = {"a": job(), "warned": job(numNodes=2, command=["python", "t.py"]), "huge": job(numNodes=99)}
    before = cluster(scheduler, jobs=jobs)
    checked, apply = Counter(), rules.apply

    def counting(build, *more, **options):
        checked[build.name] += 1
        return apply(build, *more, **options)

    monkeypatch.setattr(rules, "apply", counting)
    reusing = review(before, edited(before, **edit), "json").json()
    assert {name for name in jobs if checked[name] > 1} == rechecked
    monkeypatch.setattr(Analysis, "reuse", lambda *_: None)
    assert review(before, edited(before, **edit), "json").json() == reusing
