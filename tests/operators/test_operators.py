"""Which releases a cluster gets, with which values."""

import pytest
import yaml

from trainstack import operators
from trainstack.clouds import CLOUDS
from trainstack.clouds.resolution import resolve
from trainstack.findings import Rule
from trainstack.kube import documents
from trainstack.operators import selection
from trainstack.operators.charts import lookup, upgrade_refusal
from trainstack.spec import catalog
from trainstack.spec.cluster import Spec

REGISTRY = catalog.load("operators")
SYSTEM = {"machine": "m7i.2xlarge", "nodes": 2, "taints": ["system:NoSchedule"]}
GPU = {"machine": "p5.48xlarge", "nodes": 4, "taints": ["dedicated=gpu:NoExecute"]}
ON_GKE = {"system": SYSTEM | {"machine": "n2-standard-8"}, "gpu": GPU | {"machine": "a3-megagpu-8g"}}
KUEUE_CONFIG = "managerConfig.controllerManagerConfigYaml"


def resolved(cloud="eks", **sections):
    """A spec and its pools."""
    defaults = {"cluster": {"name": "prod", "cloud": cloud}, "pools": {"system": SYSTEM, "gpu": GPU}}
    spec = Spec.model_validate(defaults | sections)
    return spec, {
        name: resolve(name, pool, catalog.machine(cloud, pool.machine), CLOUDS[cloud])
        for name, pool in spec.pools.items()
    }


def planned(cloud="eks", kind="kueue", **sections):
    return operators.releases(*resolved(cloud, **{"scheduler": {"kind": kind}} | sections), REGISTRY)


def releases(*args, **sections):
    chosen, findings = planned(*args, **sections)
    assert findings == []
    return {release.operator: release for release in chosen}


def test_plugins_come_first_and_trainer_between_a_gang_scheduler_and_kueue():
    assert list(releases()) == ["nvidia-device-plugin", "efa-device-plugin", "trainer", "kueue"]
    assert list(releases("gke", "volcano", pools=ON_GKE)) == ["volcano", "trainer"]
    assert list(releases("generic", "none")) == ["trainer"]


@pytest.mark.parametrize(
    ("sections", "gone"),
    [
        ({"operators": {"kueue": {"installed": True}}}, {"kueue"}),
        ({"operators": {"gpu-operator": {"installed": True}}}, {"nvidia-device-plugin"}),
        ({"pools": {"system": SYSTEM, "gpu": GPU | {"network": "none"}}}, {"efa-device-plugin"}),
        (
            {"pools": {"system": SYSTEM, "gpu": {"machine": "g6.xlarge", "nodes": 1, "provisioner": "auto"}}},
            {"nvidia-device-plugin", "efa-device-plugin"},
        ),
        ({"manage": "jobs"}, {"nvidia-device-plugin", "efa-device-plugin", "kueue", "trainer"}),
    ],
)
def test_what_is_there_or_not_needed_is_left_out(sections, gone):
    assert set(releases()) ^ set(releases(**sections)) == gone


@pytest.mark.parametrize("kind", ["kueue", "volcano", "coscheduling"])
def test_controllers_go_on_the_system_pool_and_daemons_tolerate_the_gpu_pools(kind):
    enabled = {"gpu-operator": {"enabled": True}} if kind == "kueue" else {}
    for operator, release in releases("eks", kind, operators=enabled).items():
        for paths in REGISTRY[operator].get("controllers", []):
            assert lookup(release.values, paths["selector"]) == {
                "node.kubernetes.io/instance-type": "m7i.2xlarge"
            }
            assert [each["key"] for each in lookup(release.values, paths["tolerations"])] == ["system"]
        for path in REGISTRY[operator].get("daemons", []):
            assert [each["key"] for each in lookup(release.values, path)] == ["dedicated"]


def test_device_plugins_select_their_pools_without_feature_discovery():
    chosen = releases()
    affinity = chosen["nvidia-device-plugin"].values["affinity"]["nodeAffinity"]
    [term] = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term["matchExpressions"][0]["values"] == ["p5.48xlarge"]
    assert chosen["efa-device-plugin"].values["supportedInstanceLabels"] == {"values": ["p5.48xlarge"]}


@pytest.mark.parametrize(
    ("trainer", "scheduler", "expected"),
    [
        ("2.3", {"kind": "kueue"}, ("2.3.0", "0.19.2")),
        ("2.1", {"kind": "kueue"}, ("2.1.0", "0.16.9")),
        ("2.2", {"kind": "kueue", "version": "0.19"}, ("2.2.1", "0.19.2")),
        ("v2.2.0", {"kind": "kueue", "version": "v0.17"}, ("2.2.0", "0.17.0")),
        ("2.3", {"kind": "volcano"}, ("2.3.0", "1.15.1")),
        ("2.4", {"kind": "kueue"}, ("2.4.0", "0.19.2")),
        ("2.3", {"kind": "none"}, ("2.3.0", None)),
    ],
)
def test_versions(trainer, scheduler, expected):
    sections = {"trainer": {"version": trainer}, "scheduler": scheduler}
    spec, _ = resolved(**sections)
    assert (releases(**sections)["trainer"].version, operators.scheduler_version(spec, REGISTRY)) == expected


def test_trainer_2_1_is_given_its_image_tag():
    assert releases(trainer={"version": "2.1"})["trainer"].values["image"] == {"tag": "v2.1.0"}
    assert "image" not in releases()["trainer"].values


@pytest.mark.parametrize(
    ("given", "source"),
    [
        ({}, ("oci://registry.k8s.io/kueue/charts/kueue", None, False)),
        ({"repository": "oci://mirror.example/charts/"}, ("oci://mirror.example/charts/kueue", None, False)),
        ({"repository": "https://mirror.example"}, ("kueue", "https://mirror.example", False)),
        ({"chart": "/charts/kueue"}, ("/charts/kueue", None, True)),
    ],
)
def test_a_chart_comes_from_upstream_a_mirror_or_a_folder(given, source):
    release = releases(operators={"kueue": given})["kueue"]
    assert (release.chart, release.repository, release.local) == source


def test_a_mapping_is_merged_into_kueues_configuration():
    own = {"managerConfig": {"controllerManagerConfigYaml": {"waitForPodsReady": {"blockAdmission": True}}}}
    release = releases(
        scheduler={"kind": "kueue", "podsReadyTimeout": "3h"}, operators={"kueue": {"values": own}}
    )
    config = yaml.safe_load(lookup(release["kueue"].values, KUEUE_CONFIG))
    assert config["waitForPodsReady"] == {"timeout": "3h", "blockAdmission": True}
    assert "trainer.kubeflow.org/trainjob" in config["integrations"]["frameworks"]
    assert "blockAdmission" not in lookup(releases()["kueue"].values, KUEUE_CONFIG)


def test_values_are_typed_as_in_a_values_file_and_replace_lists():
    [values] = documents.parse("{manager: {tolerations: []}, a: 0.5, b: 1.10, c: False, d: 'no', e: ~}", "f")
    merged = releases(operators={"trainer": {"values": values}})["trainer"].values
    assert [merged[key] for key in "abcde"] == [0.5, "1.10", False, "no", None]
    assert merged["manager"]["tolerations"] == []
    assert merged["manager"]["nodeSelector"]


@pytest.mark.parametrize("narrowest", ["example.com/rack", "kubernetes.io/hostname"])
def test_volcano_never_evicts_and_discovers_each_hierarchy_once(narrowest):
    deep = GPU | {"topology": {"example.com/block": 4, narrowest: 1}}
    custom = releases("eks", "volcano", pools={"system": SYSTEM, "a": deep, "b": deep})["volcano"].values[
        "custom"
    ]
    assert yaml.safe_load(custom["scheduler_config_override"])["actions"] == "allocate, backfill"
    [source] = custom["controller_config_override"]["networkTopologyDiscovery"]
    [levels] = source["config"]["networkTopologyTypes"].values()
    *tiers, node = (level["nodeLabel"] for level in levels)
    assert tiers == list(deep["topology"])
    assert node not in tiers
    assert "controller_config_override" not in releases("eks", "volcano")["volcano"].values["custom"]


def test_an_existing_jobset_is_not_installed_again():
    assert releases()["trainer"].values["jobset"]["install"] is True
    assert releases(operators={"jobset": {"installed": True}})["trainer"].values["jobset"]["install"] is False


@pytest.mark.parametrize(
    ("version", "resources"), [("2.2", ["priorityclasses", "jobsets"]), ("2.3", ["priorityclasses"])]
)
def test_trainer_is_granted_what_its_chart_omits(version, resources):
    given = {"trainer": {"namespace": "ml", "values": {"fullnameOverride": "own"}}}
    role, binding = releases(trainer={"version": version}, operators=given)["trainer"].prerequisites
    assert [rule["resources"][0] for rule in role["rules"]] == resources
    assert binding["subjects"] == [
        {"kind": "ServiceAccount", "name": "own-controller-manager", "namespace": "ml"}
    ]


def given(operator, **settings):
    return {"operators": {operator: settings}}


def kueue_config(document):
    return given("kueue", values={"managerConfig": {"controllerManagerConfigYaml": document}})


ONLY_GPUS = {"pools": {"gpu": GPU}}
AUTO = {"pools": {"system": SYSTEM, "gpu": GPU | {"provisioner": "auto"}}}
#: The rule, its path, what raises it, and the nearest input that does not.
CASES = [
    ("unknown-operator", "operators.kueu", given("kueu"), given("kueue")),
    ("operator-settings", "operators.jobset", given("jobset", version="1"), given("jobset", installed=True)),
    (
        "operator-settings",
        "operators.kueue",
        given("kueue", installed=True, enabled=True),
        given("kueue", enabled=True),
    ),
    (
        "operator-settings",
        "operators.kueue",
        given("kueue", chart="c", repository="oci://r"),
        given("kueue", chart="c"),
    ),
    (
        "operator-settings",
        "operators.kueue.repository",
        given("kueue", repository="r"),
        given("kueue", repository="oci://r"),
    ),
    (
        "operator-settings",
        "operators.nvidia-device-plugin.enabled",
        {"operators": {"gpu-operator": {"enabled": True}, "nvidia-device-plugin": {"enabled": True}}},
        given("gpu-operator", enabled=True),
    ),
    (
        "operator-version",
        "operators.trainer.version",
        given("trainer", version="2.2.1"),
        given("trainer", version="2.3.1"),
    ),
    (
        "operator-version",
        "scheduler.version",
        {"scheduler": {"kind": "volcano", "version": "1.9"}},
        {"scheduler": {"kind": "volcano", "version": "1.13"}},
    ),
    (
        "operator-missing",
        "operators.kueue.enabled",
        given("kueue", enabled=False),
        given("volcano", enabled=False),
    ),
    ("operator-missing", "pools.gpu.provisioner", AUTO, AUTO | given("efa-device-plugin", installed=True)),
    (
        "operator-config-replaced",
        f"operators.kueue.values.{KUEUE_CONFIG}",
        kueue_config("a: b"),
        kueue_config({"a": "b"}),
    ),
    (
        "operator-deletes-crds",
        "operators.gpu-operator.values.operator.cleanupCRD",
        given("gpu-operator", enabled=True, values={"operator": {"cleanupCRD": True}}),
        given("gpu-operator", enabled=True, values={"operator": {"cleanupCRD": False}}),
    ),
    ("no-system-pool", "pools", ONLY_GPUS, {"pools": {"gpu": GPU | {"taints": []}}}),
    (
        "no-system-pool",
        "pools",
        ONLY_GPUS | {"kind": "none"},
        ONLY_GPUS | {"kind": "none"} | given("trainer", installed=True),
    ),
    (
        "no-system-pool",
        "operators.trainer.pool",
        given("trainer", pool="cpu"),
        ONLY_GPUS | {"kind": "none"} | given("trainer", pool="gpu"),
    ),
]


@pytest.mark.parametrize(("rule", "path", "wrong", "right"), CASES)
def test_rules(rule, path, wrong, right):
    assert [(finding.rule, finding.dotted_path) for finding in planned(**wrong)[1]] == [(rule, path)]
    assert planned(**right)[1] == []


def test_every_rule_has_a_case():
    declared = {value.name for value in vars(selection).values() if isinstance(value, Rule)}
    assert declared == {case[0] for case in CASES}


def test_an_upgrade_is_refused_until_its_crds_are_applied():
    trainer = releases()["trainer"]
    assert upgrade_refusal(trainer, "2.3.0", "2.3.0") is None
    assert "kubectl label" in upgrade_refusal(trainer, "2.2.1", "2.3.0")
    assert "kubectl label" not in upgrade_refusal(trainer, "2.1.0", "2.2.1")

    applied = releases(**given("trainer", crdsApplied="2.3.0"))["trainer"]
    assert upgrade_refusal(applied, "2.2.1", "2.3.0") is None
    assert "--version 2.3.1" in upgrade_refusal(applied, "2.3.0", "2.3.1")
    assert "pass through 2.3" in upgrade_refusal(applied, "2.2.1", "2.4.0")
    assert upgrade_refusal(releases()["kueue"], "0.18.0", "0.19.2") is None


def test_the_dra_driver_leaves_its_earlier_pin_with_no_step_by_hand():
    pools = {"system": SYSTEM, "gpu": GPU | {"machine": "p6e-gb200.36xlarge", "nodes": 18}}
    driver = releases(pools=pools)["dra-driver"]
    assert upgrade_refusal(driver, "0.4.0", driver.version) is None
    assert "crdsApplied" in upgrade_refusal(driver, "0.3.0", driver.version)


def test_only_the_crds_of_what_the_release_installs_are_to_be_applied():
    def steps(installed, wanted, **operators):
        return upgrade_refusal(releases(operators=operators)["trainer"], installed, wanted)

    theirs = {"jobset": {"installed": True}}
    assert steps("2.3.0", "2.4.0").count(" -f ") == 1
    assert "charts/jobset/crds" in steps("2.3.0", "2.4.0")
    assert steps("2.3.0", "2.4.0", **theirs) is None
    assert "kubectl apply" not in steps("2.2.1", "2.3.0", **theirs)
    assert '-f "$chart"/*/crds\n' in steps("2.1.0", "2.2.1", **theirs)
    assert "charts/lws/crds" in steps("2.3.0", "2.4.0", trainer={"values": {"dataCache": {"enabled": True}}})
