import random
import shutil
import time

import pytest
import yaml

from builders import ROOT
from trainstack import limits
from trainstack.findings import Invalid
from trainstack.kube import documents

AS_TYPED = [
    "3e-4",
    "010",
    "on",
    "1:30",
    "2.10",
    "1_000",
    "0x1F",
    "True",
    "no",
    "y",
    "2026-01-02",
    "+1",
    "-0",
    "1.0",
    "=",
    "0o10",
    "08",
]


def one(text):
    [document] = documents.parse(text.encode(), "f.yaml")
    return document


def refusal(text):
    with pytest.raises(Invalid) as caught:
        documents.parse(text if isinstance(text, bytes) else text.encode(), "f.yaml")
    return caught.value.findings[0]


@pytest.mark.parametrize("text", [*AS_TYPED, "7", "true"])
def test_a_scalar_keeps_its_spelling(text):
    assert documents.as_typed(one(f"key: {text}")["key"]) == text


@pytest.mark.parametrize(
    "text", [*AS_TYPED, "", "null", "~", "<<", "a: b", "# x", "two\nlines\n", " x", "é\u2028", "1e3", "N"]
)
def test_written_text_is_read_back_as_text(text):
    written = documents.dump([{"key": text, text: 1}])
    assert yaml.safe_load(written) == {"key": text, text: 1}
    assert type(one(written)["key"]) is str


def test_merge_keys_and_lines():
    document = one("a: &a {x: 1, y: 1}\nb: &b\n  <<: *a\n  y: 2\nc:\n  <<: [*b, {x: 9, z: 3}]\n")
    assert document["c"] == {"x": 1, "y": 2, "z": 3}
    assert [documents.line_of(document, ("c", key)) for key in ("x", "y", "absent")] == [1, 4, 5]


@pytest.mark.parametrize(
    ("text", "rule", "line", "words"),
    [
        ("a: 1\nb: 2\na: 3\n", "duplicate-key", 3, "first given on line 1"),
        ("a:\n\tb: 1\n", "yaml-syntax", 2, "tab"),
        ("a:\n  b: 1\n\tc: 1\n".encode("utf-16"), "yaml-syntax", 3, "indented with a tab"),
        ("a: 1\nb:\xa02\nc: 3\n", "yaml-syntax", 2, "no-break space"),
        ("```yaml\na: 1\n```\n", "yaml-syntax", 1, "fence"),
        ("a: 1\nb: *c\n", "yaml-syntax", 2, "alias"),
        ("a: &a [*a]\n", "yaml-syntax", 1, "alias"),
        ("a: 1\n<<: 3\n", "yaml-syntax", 2, "mapping"),
        (b"a: 1\nb: caf\xe9\n", "yaml-syntax", 2, "UTF-8"),
    ],
)
def test_a_fault_has_its_line_and_cause(text, rule, line, words):
    finding = refusal(text)
    assert (finding.rule, finding.line) == (rule, line)
    assert words in finding.message


@pytest.mark.parametrize(
    "make",
    [
        lambda: "[" * 1_000_000,
        lambda: "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(30)),
        lambda: "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(5000)),
        lambda: f"a: &a {'x' * 2**20}\nb: [{'*a,' * 5000}]",
        lambda: "#" * (limits.FILE_BYTES + 1),
    ],
    ids=["nesting", "laughs", "nesting by alias", "long alias", "size"],
)
def test_past_a_limit_is_refused_quickly(make):
    text, start = make(), time.process_time()
    assert refusal(text).rule == "input-limit"
    assert time.process_time() - start < 2


def mutated(rng, data):
    pieces = [
        b": ",
        b"- ",
        b"\n",
        b"  ",
        b"[",
        b"]",
        b"{",
        b"}",
        b"&a ",
        b"*a",
        b"<<: ",
        b"null",
        b"\t",
        b"'",
        b"-1",
        b"!!x ",
        b"{{ x }}",
        b"\xff",
        b"---\n",
        b"? ",
    ]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data = data[:at] + rng.choice(pieces) + data[at + rng.choice([0, 0, 1, 8]) :]
    return data


def test_damaged_files_give_a_result_or_a_finding(cli, tmp_path):
    rng, path, statuses = random.Random(2), tmp_path / "f.yaml", set()
    source = ROOT / "stacks/sandbox.yaml"
    shutil.copytree(ROOT / "stacks/tiny-lm", tmp_path / "tiny-lm")
    samples = {"plan": source.read_bytes(), "check": cli("render", "--nodes", source).out.encode()}
    for command in ["plan"] * 600 + ["check"] * 150:
        path.write_bytes(mutated(rng, samples[command]))
        result = cli(command, path, "--format", "json")
        assert result.status == any(f["severity"] == "error" for f in result.json()["findings"])
        assert all(f["line"] and f["remedy"] for f in result.json()["findings"])
        statuses.add((command, result.status))
    assert len(statuses) == 4
