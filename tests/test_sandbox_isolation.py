"""The sandbox keeps off the user's credentials, files and processes."""

import subprocess

import pytest
import yaml

from trainstack.sandbox import Sandbox, pulumi_wrapper
from trainstack.sandbox.processes import Daemon
from trainstack.sandbox.pulumi_wrapper import parse


@pytest.mark.parametrize(
    "name",
    [
        "AWS_PROFILE",
        "AWS_SECRET_ACCESS_KEY",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "HELM_KUBEAPISERVER",
        "KUBECONFIG",
        "KUBERNETES_SERVICE_HOST",
        "PULUMI_ACCESS_TOKEN",
        "PULUMI_BACKEND_URL",
        "PULUMI_CONFIG_PASSPHRASE_FILE",
        "PULUMI_HOME",
    ],
)
def test_a_way_to_real_infrastructure_is_not_passed_on(name, tmp_path, monkeypatch):
    monkeypatch.setenv(name, "the-real-one")
    monkeypatch.setenv("LEARNING_RATE", "3e-4")
    env = Sandbox(tmp_path).env()
    assert "the-real-one" not in env.values()
    assert env["LEARNING_RATE"] == "3e-4"


def test_a_reused_pid_is_left_alone(tmp_path):
    daemon = Daemon(tmp_path / "etcd")
    with subprocess.Popen(["sleep", "60"]) as stranger:
        try:
            daemon.write("pid", str(stranger.pid))
            daemon.stop()
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_the_private_copy_has_the_config_and_none_of_the_secrets():
    original = """
    encryptionsalt: theirs
    secretsprovider: awskms://alias/prod
    environment: [prod]
    config:
      kubernetes:kubeconfig: prod.yaml
      app:version: 2.10
      app:registries: [{name: main, password: {secure: AAAA}}]
    """
    copy = pulumi_wrapper.private_copy(original, previous="encryptionsalt: ours\nconfig: {app:old: 1}")
    assert yaml.load(copy, yaml.BaseLoader) == {
        "encryptionsalt": "ours",
        "config": {
            "app:version": "2.10",
            "app:registries": [{"name": "main", "password": pulumi_wrapper.PLACEHOLDER}],
        },
    }


def test_edits_to_the_copy_last_until_the_original_changes(tmp_path):
    original, copy = tmp_path / "original.yaml", tmp_path / "copy.yaml"
    pulumi_wrapper.refresh(original, copy)
    copy.write_text("config: {app:size: edited}")

    pulumi_wrapper.refresh(original, copy)
    assert "edited" in copy.read_text()

    original.write_text("config: {app:size: large}")
    pulumi_wrapper.refresh(original, copy)
    assert yaml.safe_load(copy.read_text()) == {"config": {"app:size": "large"}}


@pytest.mark.parametrize(
    ("line", "command", "stack"),
    [
        ("up -s prod --yes", "up", "prod"),
        ("up --stack=prod", "up", "prod"),
        ("up -sprod", "up", "prod"),
        ("--color never -C infra preview --stack prod --show-sames", "preview", "prod"),
        ("config set flag -- -s", "config", None),
    ],
)
def test_the_wrapper_finds_the_command_and_its_stack(line, command, stack):
    call = parse(line.split())
    assert (call.words[0], call.stack) == (command, stack)


def test_the_wrapper_takes_over_the_options_that_name_files():
    call = parse(["-C", "infra", "up", "--config-file", "other.yaml", "-s", "prod"])
    assert (call.cwd, call.config_file, call.rest) == ("infra", "other.yaml", ["up", "-s", "prod"])
