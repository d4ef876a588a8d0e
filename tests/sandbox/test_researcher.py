"""A member's day with `tiny-lm`. slow_lora.py takes the same steps with transformers and peft."""

import zipfile

from builders import ROOT
from researchers import Researcher


def test_a_member_trains_eleven_times_with_no_up(start_sandbox, tmp_path):
    researcher = Researcher(start_sandbox, tmp_path, ROOT / "stacks/sandbox.yaml", "tiny-lm")
    first, log = researcher.drained(r"step 20 loss", "--env", "STEPS=80", "--env", "STEP_PAUSE=0.1")
    assert "rank 1 of 2 resumes after step" in log

    # The next runs have the working tree's code.
    script = tmp_path / "stacks/tiny-lm/train.py"
    script.write_text(script.read_text().replace("/workspace/checkpoint.pt", "/workspace/edited.pt"))
    names = researcher.ten_more("--env", "STEPS=2")
    copies = [
        researcher.copy(first, "checkpoint.pt"),
        *(researcher.copy(name, "edited.pt") for name in names[-2:]),
    ]
    assert [zipfile.ZipFile(each).testzip() for each in copies] == [None] * 3
    assert len({each.read_bytes() for each in copies}) == 3
    researcher.assert_counted_and_no_change([first, *names])
