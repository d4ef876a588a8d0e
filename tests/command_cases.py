"""Commands, each with what it draws in a job of two pods. A text is run by `sh -c`, and a list as it is."""

COUNT, RANK, LOCAL = "node-count-mismatch", "node-rank-fixed", "rendezvous-local"
INVALID, UNSET, MISSING = "launcher-option-invalid", "variable-not-set", "launcher-missing"
SLOTS, FORWARD = "mpi-slots-exceeded", "mpi-env-not-forwarded"
JOINS = "import torch.distributed as d; d.init_process_group('nccl')"
ACCELERATE = "accelerate launch --multi_gpu --num_processes 2 --main_process_ip $PET_MASTER_ADDR"

#: Under the torch policy, with a GPU in each pod. By finding; None stands for no error and no warning.
TORCH = {
    None: [
        ["torchrun", "train.py", "--nnodes=4", "--standalone"],
        ["torchrun", "--nnodes=$(PET_NNODES)", "--node-rank", "$(PET_NODE_RANK)", "train.py"],
        [
            "torchrun",
            "--node-rank=$(JOB_COMPLETION_INDEX)",
            "--master-addr=tune-node-0-0.tune",
            "-m",
            "train",
        ],
        ["torchrun", "--no-python", "sh", "-c", "python train.py --rank ${RANK:?}"],
        ["/opt/run.sh", "--nnodes=4"],
        ["torchrun", "--nnodes=${NODES}", "train.py"],
        "torchrun --nnodes=1:4 --rdzv-backend=c10d --rdzv-endpoint=$PET_MASTER_ADDR --node-rank=0 train.py",
        "torchrun --rdzv-backend=etcd --rdzv-endpoint=localhost:2379 train.py",
        "torchrun --master-addr=localhost --rdzv-endpoint=$PET_MASTER_ADDR:1234 train.py",
        "torchrun --nnodes=4 --nnodes=2 train.py",
        "torchrun --nnodes=${WORLD_SIZE:-$PET_NNODES} train.py",
        "export MASTER_ADDR=$PET_MASTER_ADDR\ntorchrun --master_addr $MASTER_ADDR train.py",
        ". /opt/env.sh && torchrun --nnodes=$WORLD_SIZE train.py",
        "torchrun --nnodes=$NODES_OF_THE_IMAGE $MORE train.py",
        "echo $RANK torchrun --nnodes=4 # torchrun --standalone\ntorchrun train.py",
        "torchrun --standalone --nnodes=1 prepare.py && torchrun train.py",
        "cat <<'EOF' >a.sh\ntorchrun --nnodes=4 it's.py\nEOF\ntorchrun train.py 2>&1 | tee log",
        "N=4; if [ -f x ]; then N=2; fi; torchrun --nnodes=$N train.py",
        "python download.py && exec torchrun train.py",
        f'RANK=$PET_NODE_RANK WORLD_SIZE=2 MASTER_ADDR=$PET_MASTER_ADDR MASTER_PORT=1 python -c "{JOINS}"',
        f"{ACCELERATE} --num_machines 2 --machine_rank $PET_NODE_RANK train.py",
        "torchrun 'unclosed",
    ],
    (COUNT, "error"): [
        ["torchrun", "--nnodes=4", "train.py"],
        ["torchrun", "--nnodes", "1", "train.py"],
        ["python3", "-u", "-m", "torch.distributed.run", "--nnode=3", "train.py"],
        ["env", "PET_NNODES=3", "torchrun", "train.py"],
        ["bash", "-euo", "pipefail", "-c", "cd /app &&\n exec torchrun \\\n --nnodes 3 train.py >log"],
        ["sh", "-c", 'exec "$@"', "sh", "torchrun", "--nnodes=3", "train.py"],
        'ARGS="--nnodes 3 --tee 3"\ntimeout 1h uv run torchrun $ARGS train.py',
        "torchrun --nnodes=1:4 train.py",
        "torchrun --nnodes=3:4 --rdzv_backend c10d --rdzv_endpoint $PET_MASTER_ADDR:29400 train.py",
        f"{ACCELERATE} --num_machines 4 --machine_rank $PET_NODE_RANK train.py",
        "deepspeed --num_nodes 2 train.py",
    ],
    (COUNT, "warning"): [
        "torchrun --standalone --nnodes=1 train.py",
        "torchrun --nnodes=4 --rdzv-backend=c10d --rdzv-endpoint=elsewhere:29400 train.py",
        "if [ -f big ]; then torchrun --nnodes=4 train.py; fi",
        "[ -f big ] && (cd /app; torchrun --nnodes=4 train.py)",
        "function big { torchrun --nnodes=4 train.py; }",
        "torchrun --nnodes=4 $OVERRIDES train.py",
        "deepspeed train.py",
        "mpirun -np 2 python train.py",
    ],
    (RANK, "error"): [
        "torchrun --node_rank=0 train.py",
        "torchrun --node-rank ${RANK:-0} train.py",
        f"{ACCELERATE} --num_machines 2 --machine_rank 0 train.py",
    ],
    (LOCAL, "error"): [
        "torchrun --standalone train.py",
        "torchrun --rdzv-backend=c10d train.py",
        "torchrun --master-addr 127.0.0.1 train.py",
        "torchrun --master-addr=$(hostname -i) train.py",
        "torchrun --master-addr=${MASTER_ADDR:-localhost} train.py",
        "torchrun --rdzv-backend=c10d --rdzv-endpoint=$PET_MASTER_ADDR --rdzv-id=$RANDOM train.py",
        "accelerate launch --num_machines=2 --main_process_ip=localhost train.py",
    ],
    (INVALID, "error"): [
        ["torchrun", "--nnodes=$PET_NNODES", "train.py"],
        ["sh", "-c", "torchrun", "train.py"],
        "torchrun --rdzv-endpoint=$PET_MASTER_ADDR train.py",
        "torchrun --nnodes=2:1 train.py",
    ],
    (UNSET, "error"): [
        ["torchrun", "--master-addr=$(MASTER_ADDR)", "train.py"],
        "torchrun --nnodes $WORLD_SIZE train.py",
        "torchrun --nnodes=$(WORLD_SIZE) train.py",
        "torchrun --rdzv-backend=c10d --rdzv-endpoint=$MASTER_ADDR:$MASTER_PORT train.py",
        "set -eu; echo $RANK; torchrun train.py",
        ["python", "-c", "import os; print(os.environ['TF_CONFIG'], os.environ['PET_NNODES'])"],
    ],
    (UNSET, "warning"): [
        "torchrun train.py --rank $RANK",
        ["torchrun", "train.py", "--rank=$(RANK)"],
    ],
    (MISSING, "error"): [["python3", "-c", JOINS], f"python - <<EOF\n{JOINS}\nEOF"],
    (MISSING, "warning"): [
        ["python", "train.py"],
        ["python", "-c", f"import os; os.environ.update(mine()); {JOINS}"],
        ["python", "-c", "import torch.distributed as d; d.init_process_group('gloo', 'file:///a', rank=0)"],
    ],
    ("process-count-mismatch", "warning"): ["torchrun --nproc 8 train.py"],
    ("command-not-a-program", "error"): [["torchrun train.py"], ["cd", "/app", "&&", "ls"], ["A=1", "./run"]],
    ("command-not-a-program", "warning"): [["/my programs/train"]],
}

#: Under the MPI policy, with two hosts of four slots.
MPI = {
    None: [
        "mpirun -np 8 python train.py -np 9",
        "mpirun sh -c 'export RANK=$OMPI_COMM_WORLD_RANK; train ${RANK:?}'",
        "mpirun -N 4 python train.py",
        "mpirun -np 2 -N 5 python train.py",
        "mpirun -np 16 --oversubscribe python train.py",
        "mpirun -np 16 --map-by slot:OVERSUBSCRIBE python train.py",
        "mpirun -np 16 --mca rmaps_base_oversubscribe 1 python train.py",
        "OMPI_MCA_rmaps_base_oversubscribe=1 mpirun -np 16 python train.py",
        "mpirun -np 16 --hostfile /tmp/hosts python train.py",
        "mpirun -np $((2 * 8)) python train.py",
        "export A=1; mpirun -x A sh -c 'train ${A:?}'",
        "export A=1; mpirun --mca mca_base_env_list 'B;A' sh -c 'train ${A:?}'",
        "export A=1; mpirun -np 4 sh -c 'train ${A:?}'",
        "export A=1; mpirun train $A",
        "export A=1; mpirun env A=$A sh -c 'train ${A:?}'",
    ],
    (SLOTS, "error"): [
        ["mpiexec", "--allow-run-as-root", "-n", "9", "train"],
        "mpirun -mca pml ob1 -x A=1 --hostfile /etc/mpi/hostfile -np 9 train",
        "mpirun -N 5 train",
        "mpirun --map-by ppr:5:node train",
        "mpirun -np 6 -npernode 2 --oversubscribe train",
        "mpirun -np 9 --map-by node:NOOVERSUBSCRIBE train",
        "mpirun -np 1 serve : -np 8 train",
    ],
    (UNSET, "error"): ["mpirun -np $WORLD_SIZE train", "mpirun sh -c 'train ${RANK:?}'"],
    (COUNT, "warning"): ["deepspeed train.py"],
    (FORWARD, "error"): [
        "export A=1; mpirun sh -c 'train ${A:?}'",
        "A=1 mpirun -x B bash -uc 'train $A'",
        "A=1 mpirun python -c \"import os; print(os.environ['A'])\"",
    ],
    (FORWARD, "warning"): ["export NCCL_DEBUG=INFO; mpirun python train.py", "A=1 mpirun sh -c 'train $A'"],
}

#: URIs for Trainer's own initializers.
URIS = {
    None: [
        ("dataset", "hf://org/name/data"),
        ("dataset", "cache://schema/table"),
        ("model", "hf://gpt2"),
        ("model", "s3://bucket"),
    ],
    ("storage-uri-unreadable", "error"): [
        ("dataset", "hf://name"),
        ("dataset", "hf://name/"),
        ("dataset", "https://example.com/data"),
        ("dataset", "cache://table"),
        ("model", "cache://schema/table"),
        ("model", "hf://org/name/main"),
        ("model", "hf://org/name@main"),
        ("model", "s3:///path"),
    ],
    ("storage-uri-unreadable", "warning"): [("dataset", "hf://datasets/org/name")],
}

#: Of a cluster file's job, with the key that is blamed.
KEYS = {
    ("command-missing", "warning"): [({"image": None}, "jobs.a")],
    ("storage-without-unit", "warning"): [({"workspace": {"size": 500}}, "jobs.a.workspace.size")],
    (COUNT, "error"): [
        ({"command": ["torchrun", "--nnodes=2", "train.py"]}, "jobs.a.command"),
        ({"command": ["torchrun"], "args": ["--nnodes=2", "train.py"]}, "jobs.a.args"),
        ({"command": ["sh", "-c", "torchrun --nnodes=2 train.py"]}, "jobs.a.command"),
    ],
    (LOCAL, "error"): [
        (
            {"numNodes": 2, "command": ["torchrun", "train.py"], "env": {"PET_RDZV_BACKEND": "c10d"}},
            "jobs.a.env.PET_RDZV_BACKEND",
        )
    ],
}

COMMAND_RULES = {finding[0] for table in (TORCH, MPI, URIS, KEYS) for finding in table if finding}
