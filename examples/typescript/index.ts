import * as pulumi from "@pulumi/pulumi";
import * as trainstack from "@trainstack/trainstack";

const wandbKey = new pulumi.Config().requireSecret("wandbKey");

function fineTune(learningRate: string): trainstack.types.input.JobArgs {
    return {
        team: "research",
        runtime: "torch-distributed",
        numNodes: 2,
        image: "registry.example.com/ml/sft:1.4",
        command: ["torchrun", "train.py"],
        env: { LEARNING_RATE: learningRate, WANDB_API_KEY: wandbKey },
        waitFor: "start",
    };
}

const platform = new trainstack.TrainingPlatform("platform", {
    spec: {
        cluster: { name: "sandbox" },
        scheduler: { kind: "kueue" },
        pools: {
            system: { allocatable: { cpu: 8, memory: "30Gi" }, nodes: 1, labels: { nodeGroup: "system" } },
            gpu: {
                allocatable: { cpu: 96, memory: "1000Gi", "nvidia.com/gpu": 8 },
                nodes: 4,
                labels: { nodeGroup: "gpu-worker" },
                taints: ["dedicated=gpu-worker:NoSchedule"],
            },
        },
        teams: { research: { quota: { gpu: 32 } } },
        runtimes: { "torch-distributed": { recipe: "torch", pool: "gpu" } },
        jobs: { "sft-fast": fineTune("3e-4"), "sft-slow": fineTune("1e-5") },
    },
});

export const gpus = platform.jobs["sft-fast"].gpus;
