"""Faults from public reports. A file's first line is its command."""

import pytest

from builders import ROOT, shared

NAMES = sorted(path.name for path in (ROOT.parent / "shared/field").glob("*.yaml")) or ["absent"]
#: By file, the feature that is not modelled and must be named.
UNKNOWN = {
    "dra-claims-uncounted.unknown.yaml": "DRA",
    "kueue-dra-class-unmapped.yaml": "deviceClassMappings",
}


@pytest.mark.parametrize("name", NAMES)
def test_a_fault_is_an_error_or_unknown_and_its_repair_passes(cli, name):
    path = shared(f"field/{name}")
    command, *options = path.read_text().splitlines()[0].removeprefix("# ").split()
    result = cli(command, path, *options, "--format", "json")
    findings = result.json()["findings"]
    if name in UNKNOWN:
        assert [job["verdict"] for job in result.json()["jobs"]] == ["unknown"]
        assert any(UNKNOWN[name] in finding["message"] for finding in findings)
    else:
        assert result.status == (0 if name.endswith(".ok.yaml") else 1), findings
        assert all(finding["line"] for finding in findings)
