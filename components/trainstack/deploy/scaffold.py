"""The files that `init` writes: a project, a stack of it, and their workflows. The texts are in recipes/project.yaml."""

import json
import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from textwrap import indent
from typing import Any

import yaml

from trainstack.clouds import CLOUDS
from trainstack.deploy import project
from trainstack.deploy.project import ProjectStack
from trainstack.findings import BadValue, suggest
from trainstack.kube import documents
from trainstack.kube.pods import value_at
from trainstack.schedulers import RECOMMENDED, SCHEDULERS
from trainstack.spec import catalog, source

_COPIED_ACTION = ".github/actions/trainstack"
_REVIEW_WORKFLOW = ".github/workflows/trainstack.yml"
_SHARED = "shared.yaml"
_DEFAULT_CLOUD = "eks"
#: The GPUs of the pool that a new cluster file has.
_GPUS = 32
#: By workflow, whom it logs in as.
_IDENTITIES = {"deploy": "DEPLOYER", "review": "REVIEWER"}


@dataclass
class Scaffold:
    """What to write, and what to tell the user."""

    #: The stack's, relative to the project.
    cluster_file: str
    files: dict[Path, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def plan(
    root: Path, stack: str, cloud: str | None, scheduler: str | None, origin: Mapping[str, Any]
) -> Scaffold:
    """Make the files that a stack lacks. `origin` is pip's record of where trainstack came from.

    Raises BadValue if a file is in the way or none is lacking, and Invalid if one cannot be read.
    """
    is_new = not (root / "Pulumi.yaml").exists()
    if is_new:
        settings_folder, others = root / "stacks", []
    else:
        settings_folder, others = project.settings_folder(root), _stacks_with_files(root)
    own = next((each for each in others if each.name == stack), None)
    file = own.file if own else (others[0].file.parent if others else root / "stacks") / f"{stack}.yaml"
    if file.name == _SHARED:
        raise BadValue(f"{_SHARED} is for what the clusters share", "choose another name for the stack")
    made = Scaffold(Path(os.path.relpath(file, root)).as_posix())

    if file.exists() and not is_new:
        cloud = _cloud_of(file, cloud, scheduler)
    else:
        cloud = cloud or _DEFAULT_CLOUD
        _add_cluster_file(made, file, stack, cloud, scheduler, has_first_job=is_new)
    if not own:
        spec = _scalar(made.cluster_file)
        made.files[settings_folder / f"Pulumi.{stack}.yaml"] = _fill(_text("stackSettings"), file=spec)
    if is_new:
        _add_project(made, root, cloud, origin)
    else:
        _check_requirement(made, root / "requirements.txt", cloud, origin)
    deploy = root / f".github/workflows/deploy-{stack}.yml"
    if is_new or not deploy.exists():
        made.files[deploy] = _deploy_workflow(stack, cloud, _default_branch(root))
    review = root / _REVIEW_WORKFLOW
    if is_new or not review.exists():
        _add_review_workflow(made, root, stack, cloud, origin)

    not_folders = sorted({parent for path in made.files for parent in path.parents if parent.is_file()})
    if in_way := [str(path) for path in (*made.files, *not_folders) if path.exists()]:
        raise BadValue(f"these exist: {', '.join(in_way)}", "move them away")
    if review not in made.files:
        _extend_review_workflow(made, review, stack, cloud)
    if not made.files:
        raise BadValue(f"the project has stack {stack} already", "name a new one with --stack")
    return made


def _text(*path: str) -> str:
    """A text of recipes/project.yaml; empty if it has none there."""
    return str(value_at(catalog.load("project"), path) or "")


def _fill(template: str, **values: str) -> str:
    """Fill in a template. A placeholder on a line of its own takes whole lines, or none."""

    def lines(match: re.Match[str]) -> str:
        text = values[match[2]].rstrip("\n").replace("$", "$$")
        return indent(f"{text}\n", match[1]) if text else ""

    return Template(re.sub(r"(?m)^( *)\$(\w+)\n", lines, template)).substitute(values)


def _scalar(text: str) -> str:
    """Spell a name or a path so that YAML reads it as that text."""
    is_plain = re.fullmatch(r"[a-z][\w./-]*", text) and yaml.safe_load(text) == text
    return text if is_plain else json.dumps(text)


def _stacks_with_files(root: Path) -> list[ProjectStack]:
    """The project's stacks that deploy a cluster file."""
    if not value_at(project.read_settings(root / "Pulumi.yaml"), ["name"]):
        raise BadValue(f"{root / 'Pulumi.yaml'} exists, and names no project", "move it away")
    configured = {name: project.read_settings(path) for name, path in project.stack_files(root).items()}
    found = [
        ProjectStack.find(root, name)
        for name, each in configured.items()
        if value_at(each, ["config", "trainstack:spec"])
    ]
    if not found:
        message = f"{root / 'Pulumi.yaml'} exists, and no stack of it sets `trainstack:spec`"
        raise BadValue(message, "start a project in another folder")
    return found


def _cloud_of(file: Path, cloud: str | None, scheduler: str | None) -> str:
    """The cloud of a cluster file that exists. Raises BadValue if an option says otherwise than the file."""
    data = source.read(file).data
    stated = str(value_at(data, ["cluster", "cloud"]) or "generic")
    if stated not in CLOUDS:
        raise BadValue(f"{file} names the unknown cloud {stated!r}", suggest(stated, CLOUDS))
    for option, wanted, found in (
        ("--cloud", cloud, stated),
        ("--scheduler", scheduler, value_at(data, ["scheduler", "kind"]) or "none"),
    ):
        if wanted not in (None, found):
            raise BadValue(f"{file} exists, and has {found}", f"remove {option}, or name a new stack")
    return stated


def _add_project(made: Scaffold, root: Path, cloud: str, origin: Mapping[str, Any]) -> None:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", root.resolve().name) or "training"
    requirement = _requirement(origin, cloud)
    for path in catalog.load("project")["files"]:
        made.files[root / path] = _fill(_text("files", path), project=name, requirement=requirement)
    if "file://" in requirement:
        made.remarks.append(
            "requirements.txt names a path on this machine. For CI or a colleague, put a git URL in its place."
        )


def _check_requirement(made: Scaffold, path: Path, cloud: str, origin: Mapping[str, Any]) -> None:
    """Remark on a project that installs another trainstack, which may lack what the new files use."""
    pin = value_at(origin, ["vcs_info", "commit_id"]) or origin.get("url", "")
    if pin not in (path.read_text(errors="replace") if path.is_file() else ""):
        made.remarks.append(
            f"The workflows run the trainstack that {path} names, which is not this one. "
            f"If it is older, they need this line in its place:\n  {_requirement(origin, cloud)}"
        )


def _requirement(origin: Mapping[str, Any], cloud: str) -> str:
    """This very installation, as pip can find it again. The name alone is not ours on PyPI."""
    if "url" not in origin:
        return "# Add trainstack's wheel or git URL here."
    commit = origin.get("vcs_info", {}).get("commit_id")
    node_groups = CLOUDS[cloud].node_groups
    name = f"trainstack[{node_groups.extra}]" if node_groups else "trainstack"
    return f"{name} @ git+{origin['url']}@{commit}" if commit else f"{name} @ {origin['url']}"


def _add_cluster_file(
    made: Scaffold, file: Path, stack: str, cloud: str, scheduler: str | None, *, has_first_job: bool
) -> None:
    """Add a cluster file, which gives the shared file's teams a quota and its runtimes a pool."""
    shared_file = file.with_name(_SHARED)
    if shared_file.exists() and not has_first_job:
        shared = source.read(shared_file).data
    else:
        made.files[shared_file] = _text("shared")
        [shared] = documents.parse(_text("shared"), _SHARED)
        if not has_first_job:
            made.remarks.append(f"Move into {shared_file} what the clusters share, and include it in each.")
    shared_kind = value_at(shared, ["scheduler", "kind"])
    if shared_kind and scheduler not in (None, shared_kind):
        raise BadValue(f"{shared_file} gives every cluster the scheduler {shared_kind}", "remove --scheduler")
    kind = shared_kind or scheduler or RECOMMENDED
    if kind not in SCHEDULERS:
        raise BadValue(f"{shared_file} names an unknown scheduler", "correct it")

    teams, runtimes = (_entries(shared, section) for section in ("teams", "runtimes"))
    rationed = [
        name for name, team in teams.items() if SCHEDULERS[kind].enforces_quota and "quota" not in team
    ]
    quotas = "".join(
        f"  {_scalar(name)}: {{quota: {{gpu: {_GPUS // len(rationed)}}}}}\n" for name in rationed
    )
    placed = "".join(
        _fill(
            _text("runtime"),
            name=_scalar(name),
            image=_text("torchImage", cloud)
            if runtime.get("recipe") == "torch" and "image" not in runtime
            else "",
        )
        for name, runtime in runtimes.items()
        if "pool" not in runtime
    )
    made.files[file] = _fill(
        _text("cluster"),
        stack=stack,
        cloud=cloud,
        scheduler="" if shared_kind else f"scheduler: {{kind: {kind}}}",
        pools=_text("pools", cloud) or _text("pools", "generic"),
        topology=_text("topology", kind),
        teams=quotas and f"teams:\n{quotas}",
        runtimes=placed and f"runtimes:\n{indent(placed, '  ')}",
        jobs=_fill(_text("jobs"), more=_text("firstJob", cloud)) if has_first_job else "",
    )


def _entries(data: Mapping[str, Any], section: str) -> dict[str, Mapping[str, Any]]:
    """The entries of a section that is yet to be validated."""
    found = data.get(section)
    entries = found.items() if isinstance(found, dict) else ()
    return {str(name): entry if isinstance(entry, dict) else {} for name, entry in entries}


def _default_branch(root: Path) -> str:
    """The branch that pull requests are merged into, as far as a clone knows."""
    # A repository that was pushed and never cloned has no origin/HEAD.
    for name in ("HEAD", "main", "master"):
        command = ["git", "-C", str(root), "rev-parse", "--symbolic-full-name", f"refs/remotes/origin/{name}"]
        with suppress(OSError, subprocess.CalledProcessError):
            named = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            return named.strip().removeprefix("refs/remotes/origin/")
    return "main"


def _variable(stack: str, workflow: str) -> str:
    """The GitHub variable that says whom a workflow logs in as."""
    return f"TRAINSTACK_{stack.upper().replace('-', '_')}_{_IDENTITIES[workflow]}"


def _login(stack: str, cloud: str, workflow: str) -> str:
    """The steps that put the stack's cluster into the kubeconfig."""
    login = cloud if _text("logins", cloud, "steps") else "generic"
    # A review logs in to several clusters, so it keeps each one's credentials apart.
    is_review = workflow == "review"
    return _fill(
        _text("logins", login, "steps"),
        stack=stack,
        identity=f"${{{{ vars.{_variable(stack, workflow)} }}}}",
        conditions=f"if: steps.stack-{stack}.outputs.cluster\n{'continue-on-error: true' if is_review else ''}",
        profile=f'aws-profile: "{stack}"' if is_review else "",
        profile_option=f" --profile {stack}" if is_review else "",
    )


def _deploy_workflow(stack: str, cloud: str, branch: str) -> str:
    return _fill(
        _text("deployWorkflow"),
        stack=stack,
        branch=_scalar(branch),
        variable=_variable(stack, "deploy"),
        meaning=_text("logins", cloud, "identity") or _text("logins", "generic", "identity"),
        login=_login(stack, cloud, "deploy"),
    )


def _review_login(stack: str, cloud: str) -> str:
    login = _login(stack, cloud, "review")
    return _fill(_text("reviewLogin"), stack=stack, variable=_variable(stack, "review"), login=login)


def _add_review_workflow(
    made: Scaffold, root: Path, stack: str, cloud: str, origin: Mapping[str, Any]
) -> None:
    action = _published_action(origin)
    made.files[root / _REVIEW_WORKFLOW] = _fill(
        _text("reviewWorkflow"),
        login=_review_login(stack, cloud),
        action=action or f"./{_COPIED_ACTION}",
        file=_scalar(made.cluster_file),
    )
    copy = root / _COPIED_ACTION / "action.yml"
    if not action:
        text = (catalog.ROOT.parent / "action.yml").read_text()
        if not (copy.exists() and copy.read_text() == text):
            made.files[copy] = text


def _published_action(origin: Mapping[str, Any]) -> str | None:
    """The review action of this very commit, as a workflow names it; None unless trainstack came from GitHub."""
    repository = re.fullmatch(
        r"\w+://(?:[^/]*@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?", origin.get("url", "")
    )
    commit = origin.get("vcs_info", {}).get("commit_id")
    return f"{repository[1]}@{commit}" if repository and commit else None


def _extend_review_workflow(made: Scaffold, path: Path, stack: str, cloud: str) -> None:
    """Add the stack's login and its file to a review workflow, and keep all else as the user has written it."""
    written = documents.decode(path.read_bytes(), str(path))
    text = written.replace("\r\n", "\n")
    if re.search(rf"(?m)^ *id: stack-{stack}$", text):
        return
    # The last step of a workflow that `init` wrote, with the one file or the several that it reviews.
    step = re.search(
        r"(?m)^( *)- uses: \S*trainstack\S*.*\n\1  with:\n\1    file: (\|(?:\n\1      .*)+|[\w./-]+$)", text
    )
    if not (step and "id-token: write" in text):
        made.remarks.append(
            f"{path} is not as this release writes it, so it does not review stack {stack} against its cluster. "
            f"Delete it and any {_COPIED_ACTION}, and run `trainstack init --stack NAME` for each stack."
        )
        return
    margin, listed = step[1], [line.strip() for line in step[2].removeprefix("|").strip().splitlines()]
    files = "".join(f"\n{margin}      {each}" for each in dict.fromkeys([*listed, made.cluster_file]))
    login = indent(_review_login(stack, cloud), margin)
    text = f"{text[: step.start()]}{login}{text[step.start() : step.start(2)]}|{files}{text[step.end() :]}"
    made.files[path] = text.replace("\n", "\r\n") if "\r\n" in written else text
