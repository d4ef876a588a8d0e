"""examples/lora, as a member would run it. It downloads distilgpt2 and the example's packages. Run by `make lora`."""

import json
import os
import re
import subprocess
import sys

import builders
from rehearsal import eventually
from researchers import Researcher
from trainstack.sandbox.images import BY_NAME
from trainstack.sandbox.install import environment_prefix

EXAMPLE = builders.ROOT / "examples/lora"
DOWNLOAD = """
import sys, huggingface_hub
wanted = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.json", "merges.txt"]
huggingface_hub.snapshot_download("distilbert/distilgpt2", local_dir=sys.argv[1], allow_patterns=wanted)
"""
#: Prints the loss on a line of the training text: of the model alone, and with each adapter.
LOSSES = """
import json, sys
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer
base, *adapters = sys.argv[1:]
text = "Explicit is better than implicit.\\nSimple is better than complex."
tokens = AutoTokenizer.from_pretrained(base)(text, return_tensors="pt")
def loss(adapter):
    model = AutoModelForCausalLM.from_pretrained(base)
    model = PeftModel.from_pretrained(model, adapter) if adapter else model
    return model.eval()(**tokens, labels=tokens["input_ids"]).loss.item()
print(json.dumps(list(map(loss, [None, *adapters]))))
"""


def test_a_member_fine_tunes_eleven_times_and_the_adapters_load(start_sandbox, tmp_path):
    researcher = Researcher(start_sandbox, tmp_path, EXAMPLE / "cluster.yaml", "lora")
    stack, python = researcher.stack, environment_prefix(BY_NAME["torch"].source) / "bin/python"

    def output(*words):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "packages"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        return subprocess.run(words, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout

    # The sandbox's pods have no way out, so a claim has what they would download.
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    stack.apply(
        builders.manifest("v1", "PersistentVolumeClaim", "offline", {"namespace": "research"}, spec=spec)
    )
    offline = eventually(lambda: stack.box.claims().get("research/offline"))
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", python]
    report = output(*pip, "install", "--dry-run", "--report", "-", "-r", EXAMPLE / "code/requirements.txt")
    lacking = ["{name}=={version}".format(**each["metadata"]) for each in json.loads(report)["install"]]
    output(*pip, "download", "--no-deps", "--dest", offline / "wheels", *lacking)
    output(*pip, "install", "--no-deps", "--target", tmp_path / "packages", *(offline / "wheels").iterdir())
    output(python, "-c", DOWNLOAD, offline / "model")
    variables = [
        "MODEL=/offline/model",
        "PIP_NO_INDEX=1",
        "PIP_FIND_LINKS=/offline/wheels",
        "PIP_NO_COMPILE=0",
    ]
    researcher.options = [f"--env={each}" for each in variables]
    researcher.options += [
        "--set",
        "volumes.offline={claimName: offline, mountPath: /offline, readOnly: true}",
    ]

    first, log = researcher.drained(r"(?s)'loss'.*'loss'", "--env", "STEPS=30")
    assert re.search(r"rank 1 of 2 resumes from /workspace/checkpoints/checkpoint-\d+", log)
    assert "\\r" not in log
    names = researcher.ten_more("--env", "STEPS=2")
    adapters = [researcher.copy(name, "adapter") for name in (first, *names)]
    untuned, tuned, *others = json.loads(
        output(python, "-c", LOSSES, offline / "model", *adapters).splitlines()[-1]
    )
    print(f"loss {untuned:.2f} without the adapter, and {tuned:.2f} with it")
    assert tuned < untuned / 2
    assert len({untuned, *others}) == 11
    researcher.assert_counted_and_no_change([first, *names])
