"""The model against what Trainer's own code gave, through the command line."""

import gzip
import json

import pytest

from builders import SHARED_VERSIONS, shared
from trainstack.kube.quantity import parse_all


def by_value(job):
    group = job["podGroup"]
    return (
        [{**each, "requests": parse_all(each["requests"])} for each in job["podSets"]],
        group and (group["minMember"], parse_all(group["minResources"])),
    )


@pytest.mark.parametrize("version", SHARED_VERSIONS)
def test_check_reproduces_the_corpus(cli, tmp_path, version):
    with gzip.open(shared(f"corpus/trainer-{version}.jsonl.gz")) as lines:
        cases = [json.loads(line) for line in lines]
    path = tmp_path / "all.json"
    path.write_text(json.dumps([manifest for case in cases for manifest in case["manifests"]]))
    jobs = cli("check", path, "--trainer", version, "--format", "json").json()["jobs"]
    assert len(cases) == 400
    for case, job in zip(cases, jobs, strict=True):
        assert job["accepted"] == ("refusedBy" not in case["expected"]), case["id"]
        if job["accepted"]:
            assert by_value(job) == by_value(case["expected"]), case["id"]
