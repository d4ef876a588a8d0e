"""What a launcher makes of its options and variables.

Follows torchrun of PyTorch 2.9 to 2.13, DeepSpeed 0.18, and mpirun of Open MPI 4.1 and 5.
"""

import ast
import re
import warnings
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from trainstack.trainer import shell
from trainstack.trainer.shell import UNKNOWN, Call


class Setting(NamedTuple):
    """A launcher's option, from its command line, a variable or its default."""

    word: str
    #: The flag or the variable that gave it, as written. Empty for a default.
    source: str = ""

    @property
    def text(self) -> str:
        """The value as the launcher gets it."""
        return shell.received(self.word)

    @property
    def is_known(self) -> bool:
        """Whether all of the value is known before the pod runs."""
        return UNKNOWN not in self.word

    @property
    def is_flag(self) -> bool:
        """Whether it comes from the command line."""
        return self.source.startswith("-")

    @property
    def number(self) -> int | None:
        """The value as a whole number; None if it is not one."""
        return int(self.text) if re.fullmatch(r"\s*[0-9]{1,9}\s*", self.text) else None

    def __str__(self) -> str:
        text = "the pod's own address" if shell.OWN_HOST in self.word else self.text.replace(UNKNOWN, "…")
        return f"{self.source}={text}" if self.source else f"the default of {text}"


@dataclass(frozen=True, eq=False)
class Torchrun:
    """The options of a call of torchrun, or of `accelerate launch`, which calls it."""

    call: Call
    name: str
    #: A number, or MIN:MAX.
    nodes: Setting
    processes: Setting
    node_rank: Setting
    backend: str
    #: Where the pods meet: a host, or with `is_endpoint` a host and perhaps a port.
    address: Setting
    is_endpoint: bool
    port: Setting
    run_id: Setting
    has_script: bool
    #: Nothing that we cannot read may set its options otherwise.
    certain: bool


@dataclass(frozen=True, eq=False)
class DeepSpeed:
    """The options of a call of DeepSpeed's launcher."""

    call: Call
    nodes: Setting
    processes: Setting
    has_hostfile: bool
    certain: bool


@dataclass(frozen=True, eq=False)
class Mpirun:
    """The options of a call of Open MPI's mpirun."""

    call: Call
    #: The ranks of all its programs together, and those on each host. None where it does not say.
    ranks: Setting | None
    per_host: Setting | None
    oversubscribes: bool
    #: It is given other hosts than those in Trainer's hostfile.
    own_hosts: bool
    #: It fills a host before it uses the next.
    fills_hosts: bool
    #: The variables that it passes to other hosts; None if that may be any.
    forwards: frozenset[str] | None
    #: What the ranks run.
    program: tuple[str, ...]
    certain: bool


@dataclass(frozen=True)
class Python:
    """Python with no launcher before it.

    Only code in the command itself can be read.
    """

    call: Call
    #: Variables without which that code raises.
    needs: tuple[str, ...]
    #: It calls init_process_group, and leaves it to find its peers by variables.
    joins_group: bool


Launcher = Torchrun | DeepSpeed | Mpirun

#: What init_process_group reads, and torchrun sets.
GROUP_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
#: The options that give mpirun its hosts.
HOST_OPTIONS = {"H", "host", "hostfile", "machinefile", "default_hostfile"}

_HOST = r"(\w[\w.-]*|\[?[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]+\]?)"
_MODULES = {
    "torch.distributed.run": ["torchrun"],
    "torch.distributed.launch": ["torchrun"],
    "accelerate.commands.launch": ["accelerate", "launch"],
    "deepspeed.launcher.runner": ["deepspeed"],
}
_TORCHRUN_SWITCHES = {"standalone", "m", "module", "no_python", "run_path", "use_env", "virtual_local_rank"}
_TORCHRUN_OPTIONS = (
    *("nnodes", "nproc_per_node", "node_rank", "master_addr", "master_port"),
    *("rdzv_backend", "rdzv_endpoint", "rdzv_id", *_TORCHRUN_SWITCHES),
)
#: How many values mpirun's options take. Those that are not listed may take one or none.
_MPIRUN_VALUES = {
    **dict.fromkeys(("mca", "gmca", "prtemca", "pmixmca", "omca"), 2),
    **dict.fromkeys(
        ("np", "n", "c", "N", "npernode", "x", "H", "host", "hostfile", "machinefile", "default_hostfile"), 1
    ),
    **dict.fromkeys(("map_by", "bind_to", "rank_by", "wdir", "wd", "prefix", "output_filename", "output"), 1),
    **dict.fromkeys(("rankfile", "rf", "app", "tune", "am", "timeout", "display", "npersocket", "path"), 1),
    **dict.fromkeys(
        ("allow_run_as_root", "oversubscribe", "nooversubscribe", "pernode", "bynode", "v", "q"), 0
    ),
    **dict.fromkeys(("tag_output", "timestamp_output", "merge_stderr_to_stdout", "use_hwthread_cpus"), 0),
    **dict.fromkeys(
        ("display_map", "display_allocation", "report_bindings", "verbose", "quiet", "nolocal"), 0
    ),
}


def recognise(call: Call) -> Launcher | Python | None:
    """What a call starts, if that is a launcher or Python."""
    words = [call.program, *call.words[1:]]
    if shell.PYTHON.fullmatch(words[0]):
        arguments = words[1:]
        while arguments and re.fullmatch("-[uBOEIsSqWX].*", arguments[0]) and arguments[0][-1] not in "mc":
            arguments = arguments[2 if arguments[0] in ("-W", "-X") else 1 :]
        match arguments:
            case ["-m" | "-um", module, *rest] if module in _MODULES:
                words = [*_MODULES[module], *rest]
            case ["-c" | "-uc", code, *_]:
                return _python(call, code)
            case [script, *rest] if shell.program(script) in shell.LAUNCHERS:
                words = [shell.program(script), *rest]
            case _:
                return _python(call, call.stdin if arguments[:1] in ([], ["-"]) else "")
    if words[1:2] in (["--help"], ["-h"], ["--version"], ["-V"]):
        return None
    match words:
        case ["torchrun", *arguments]:
            return _torchrun(call, arguments)
        case ["accelerate", "launch", *arguments]:
            return _accelerate(call, arguments)
        case ["deepspeed", *arguments]:
            return _deepspeed(call, arguments)
        case ["mpirun" | "mpiexec" | "orterun", *arguments]:
            return _mpirun(call, arguments)
    return None


def node_range(nodes: Setting) -> tuple[int, int] | None:
    """The least and the most nodes of torchrun's `N` or `MIN:MAX`, if that is valid."""
    bounds = [Setting(part).number for part in nodes.text.split(":")]
    least, most = bounds[0], bounds[-1]
    return (least, most) if least and most and least <= most and len(bounds) <= 2 else None


@lru_cache(maxsize=1024)
def unreadable(launcher: Launcher) -> list[Setting]:
    """The options whose values the launcher cannot read, so that it exits."""
    faulty: list[Setting] = []
    numbers: list[Setting | None]
    match launcher:
        case Mpirun():
            numbers = [launcher.ranks, launcher.per_host]
        case DeepSpeed():
            numbers = [launcher.nodes, launcher.processes]
        case Torchrun():
            numbers = [launcher.node_rank, launcher.port]
            faulty += [] if node_range(launcher.nodes) else [launcher.nodes]
            # A word is a kind of device, of which PyTorch's plugins add more.
            faulty += [] if re.fullmatch(r"[a-z]+|[0-9]+", launcher.processes.text) else [launcher.processes]
            needs_port = launcher.is_endpoint and launcher.backend == "static"
            address = _HOST + ("(:[0-9]+)" if needs_port else "(:[0-9]+)?")
            is_used = launcher.backend in ("static", "c10d")
            faulty += (
                [launcher.address] if is_used and not re.fullmatch(address, launcher.address.text) else []
            )
    faulty += [each for each in numbers if each and each.number is None and each.text != "-1"]
    return [each for each in faulty if each.is_known and each.source]


def option_name(word: str) -> str:
    """A flag's name, whichever way it is spelt: `nproc_per_node` for `--nproc-per-node=8`."""
    return word.partition("=")[0].lstrip("-").replace("-", "_") if word.startswith("-") else ""


def _may_hide_options(word: str) -> bool:
    return word.startswith(UNKNOWN) and not word.endswith(".py")


def _options(words: Sequence[str], known: Sequence[str] = ()) -> tuple[dict[str, Setting], Sequence[str]]:
    """The options before the script, as argparse reads them, and the rest. `known` ones may be abbreviated."""
    options = {}
    while words and (name := option_name(words[0])):
        flag, equals, value = words[0].partition("=")
        words = words[1:]
        longer = [each for each in known if each.startswith(name) and flag.startswith("--")]
        name = longer[0] if len(longer) == 1 else name
        if known:
            takes_value = name not in _TORCHRUN_SWITCHES
        else:
            takes_value = bool(words) and not words[0].endswith(".py") and name not in ("m", "module")
        if not equals and takes_value and words and not option_name(words[0]):
            value, words = words[0], words[1:]
        options[name] = Setting(value, flag)
    return options, words


def _torchrun(call: Call, words: Sequence[str]) -> Torchrun:
    flags, rest = _options(words, _TORCHRUN_OPTIONS)
    hidden = bool(rest) and _may_hide_options(rest[0])

    def setting(name: str, default: str) -> Setting:
        """A flag wins over its PET_ variable."""
        variable = f"PET_{name.upper()}"
        if name in flags or hidden:
            return flags.get(name, Setting(UNKNOWN))
        if variable in call.env:
            return Setting(call.env[variable], variable)
        return Setting(UNKNOWN if call.open_env and default != "static" else default)

    backend, address = setting("rdzv_backend", "static").text, setting("rdzv_endpoint", "")
    is_endpoint = backend != "static" or bool(address.source and address.text)
    if "standalone" in flags or call.env.get("PET_STANDALONE") == "1":
        source = "--standalone" if "standalone" in flags else "PET_STANDALONE"
        backend, address, is_endpoint = "c10d", Setting("localhost", source), True
    elif not is_endpoint:
        address = setting("master_addr", "127.0.0.1")
    elif backend == "c10d" and not address.text:
        address = Setting(address.word + "localhost", address.source or setting("rdzv_backend", "").source)
    return Torchrun(
        call,
        "torchrun",
        setting("nnodes", "1"),
        setting("nproc_per_node", "1"),
        setting("node_rank", "0"),
        backend,
        address,
        is_endpoint,
        setting("master_port", "29500"),
        setting("rdzv_id", "none"),
        has_script=bool(rest) or any(not each.is_known for each in flags.values()),
        certain=call.certain and not hidden,
    )


def _accelerate(call: Call, words: Sequence[str]) -> Torchrun:
    """What its flags leave open may be in a config file, or fall to torchrun's variables."""
    flags, rest = _options(words)
    unknown = Setting(UNKNOWN)
    nodes, total = flags.get("num_machines", unknown), flags.get("num_processes", unknown)
    processes = unknown
    if total.number and nodes.number:
        processes = Setting(str(total.number // nodes.number), total.source)
    # With one machine it passes none of these on.
    passed = {} if nodes.number == 1 else flags
    is_configured = bool(flags.keys() & {"config_file", "use_deepspeed"})
    return Torchrun(
        call,
        "accelerate",
        passed.get("num_machines", unknown),
        processes,
        passed.get("machine_rank", unknown),
        flags.get("rdzv_backend", unknown if is_configured else Setting("static")).text,
        passed.get("main_process_ip", unknown),
        False,
        passed.get("main_process_port", unknown),
        unknown,
        has_script=True,
        certain=call.certain and not (rest and _may_hide_options(rest[0])),
    )


def _deepspeed(call: Call, words: Sequence[str]) -> DeepSpeed:
    flags, rest = _options(words)
    unknown = Setting(UNKNOWN)
    has_hostfile = bool(flags.keys() & {"hostfile", "H"} or (rest and _may_hide_options(rest[0])))
    processes = flags.get("num_gpus", flags.get("num_accelerators", unknown))
    return DeepSpeed(call, flags.get("num_nodes", unknown), processes, has_hostfile, call.certain)


def _mpirun_options(words: Sequence[str]) -> tuple[list[tuple[str, Setting]], Sequence[str], bool]:
    """The options before one program, that program, and whether every option was understood."""
    options, understood = [], True
    while words and (name := option_name(words[0])):
        flag, equals, value = words[0].partition("=")
        understood = understood and name in _MPIRUN_VALUES
        count = 0 if equals else _MPIRUN_VALUES.get(name, 0)
        values, words = words[1 : count + 1], words[count + 1 :]
        if count == 2 and len(values) == 2:
            options.append((values[0], Setting(values[1], f"{flag} {values[0]}")))
        else:
            options.append((name, Setting(values[0] if values else value, flag)))
    # An option that we do not know may have a value, and more options after that.
    is_cut_short = not understood and any(map(option_name, words[1:2]))
    return options, words, not is_cut_short and not (words and _may_hide_options(words[0]))


def _mpirun(call: Call, words: Sequence[str]) -> Mpirun:
    programs: list[list[str]] = [[]]
    for word in words:
        if word == ":":
            programs.append([])
        else:
            programs[-1].append(word)
    parsed = [_mpirun_options(each) for each in programs]
    given = [option for options, _, _ in parsed for option in options]
    parameters = {
        name.partition("_MCA_")[2]: Setting(value, name)
        for name, value in call.env.items()
        if "_MCA_" in name
    }
    options = parameters | dict(given)

    counts = [each for name, each in given if name in ("np", "n", "c")]
    ranks = counts[-1] if counts else None
    if len(programs) > 1 and ranks and all(each.number for each in counts):
        ranks = Setting(str(sum(each.number or 0 for each in counts)), ranks.source)
    policies = ("map_by", "rmaps_base_mapping_policy", "rmaps_default_mapping_policy")
    mapping = next((options[name] for name in policies if name in options), Setting("slot"))
    per_host = options.get("N") or options.get("npernode")
    if "pernode" in options:
        per_host = Setting("1", options["pernode"].source)
    elif pattern := re.match("ppr:([^:]+):node", mapping.text, re.IGNORECASE):
        per_host = Setting(pattern[1], mapping.source)
    allows = [each.text for name, each in options.items() if name.split("_base_")[-1] == "oversubscribe"]
    hosts = HOST_OPTIONS | {"rankfile", "rf", "app", "orte_default_hostfile", "prte_default_hostfile"}
    return Mpirun(
        call,
        ranks,
        per_host if len(programs) == 1 else None,
        oversubscribes=any(text not in ("0", "false") for text in allows)
        or not mapping.is_known
        or "oversubscribe" in re.split("[:,]", mapping.text.lower()),
        own_hosts=any(options[name].text != "/etc/mpi/hostfile" for name in hosts if name in options),
        fills_hosts=not (per_host or mapping.source or options.keys() & {"bynode", "nolocal", "npersocket"}),
        forwards=_forwarded(given, options),
        program=tuple(parsed[-1][1]),
        certain=call.certain and all(understood for _, _, understood in parsed),
    )


def _forwarded(given: list[tuple[str, Setting]], options: Mapping[str, Setting]) -> frozenset[str] | None:
    entries = [each.text for name, each in given if name == "x"]
    entries += options.get("mca_base_env_list", Setting("")).text.split(";")
    names = frozenset(entry.partition("=")[0] for entry in entries)
    # A file of options may name more, and ssh may be told to send them.
    elsewhere = options.keys() & {"tune", "am", "app", "plm_rsh_agent", "plm_ssh_agent"} or any(
        "Env" in each.text for name, each in options.items() if name.startswith("plm_")
    )
    return None if elsewhere or any(UNKNOWN in name or "*" in name for name in names) else names


def _python(call: Call, code: str) -> Python:
    """Read the statements that are sure to run: those at the top level, with no condition in them."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(shell.received(code).replace(UNKNOWN, "_")).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        statements = []
    needs, joins_group = [], False
    for statement in statements:
        nodes = list(ast.walk(statement))
        if any(map(_changes_course, nodes)):
            break
        is_plain = isinstance(statement, ast.Expr | ast.Assign)
        if not is_plain or any(isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda) for node in nodes):
            continue
        for node in nodes:
            match node:
                case ast.Subscript(slice=ast.Constant(value=str(name))) if _name(node.value) == "environ":
                    needs.append(name)
                case ast.Call() if _name(node.func) == "init_process_group":
                    joins_group = joins_group or _reads_variables(node)
    return Python(call, tuple(needs), joins_group)


def _name(node: ast.AST) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _changes_course(node: ast.AST) -> bool:
    """Whether it may set variables or end the program, so that what follows cannot be judged."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store)
    return _name(node) in ("update", "setdefault", "putenv", "load_dotenv", "exit", "exec", "execvp")


def _reads_variables(call: ast.Call) -> bool:
    """Whether a call of init_process_group is left with the env:// method."""
    given: dict[str | None, ast.expr] = dict(zip(("backend", "init_method"), call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords}
    texts = {name: getattr(value, "value", UNKNOWN) for name, value in given.items()}
    has_others = given.keys() & {"store", "rank", None}
    return texts.get("init_method", "env://") == "env://" and texts.get("backend") != "mpi" and not has_others


@dataclass(frozen=True, eq=False)
class Command:
    """A container's command, with the programs and launchers that it starts."""

    #: The command and args as written, without our wrapper.
    words: tuple[str, ...]
    script: shell.Script
    launchers: tuple[Launcher, ...]
    #: The last program, if that is Python and no launcher runs.
    python: Python | None

    @property
    def process_counts(self) -> list[Setting]:
        """The processes per pod that its launchers' flags ask for."""
        counts = (each.processes for each in self.launchers if not isinstance(each, Mpirun))
        return [count for count in counts if count.is_flag]

    def needs(self, absent: Container[str]) -> list[str]:
        """The unset variables at which it is sure to stop. `absent` is what it was read with."""
        found, python = list(self.script.stops_at), self.python
        if python and python.call.certain and not python.call.open_env:
            found += [name for name in python.needs if name in absent and name not in python.call.env]
        return list(dict.fromkeys(found))

    def mentions(self, text: str) -> bool:
        """Whether any of its words holds the text."""
        return any(text in word for word in self.words)

    def has_option(self, options: set[str]) -> bool:
        """Whether any program gets one of these options.

        A script of the image may pass them on.
        """
        return any(option_name(word) in options for call in self.script.calls for word in call.words)
