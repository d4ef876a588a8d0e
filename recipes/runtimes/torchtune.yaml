# Fine-tuning with torchtune. A runtime named torchtune-MODEL tunes that model; one that names none, the first.
# LoRA arguments switch the command to the LoRA recipe and config.
stockImage: {arm: false, cuda: true}
spec:
  mlPolicy: {torch: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: ghcr.io/kubeflow/trainer/torchtune-trainer:v$VERSION
                      command:
                        - tune
                        - run
                        - --nnodes=$(PET_NNODES)
                        - --nproc_per_node=$(PET_NPROC_PER_NODE)
                        - --rdzv_endpoint=$(PET_MASTER_ADDR):$(PET_MASTER_PORT)
                        - full_finetune_distributed
                        - --config
                        - $CONFIG
                        - dataset=torchtune.datasets.alpaca_dataset
                        - dataset.source=parquet
                        - dataset.data_dir=/workspace/dataset/data
                        - checkpointer.checkpoint_dir=/workspace/model
                        - output_dir=/workspace/output
                        - $TOKENIZER
initializers:
  dataset: hf://tatsu-lab/alpaca
  model: hf://$MODEL
variants:
  llama3.2-1b:
    MODEL: meta-llama/Llama-3.2-1B-Instruct
    CONFIG: llama3_2/1B_full
    TOKENIZER: &llama [tokenizer.path=/workspace/model/original/tokenizer.model]
  llama3.2-3b: {MODEL: meta-llama/Llama-3.2-3B-Instruct, CONFIG: llama3_2/3B_full, TOKENIZER: *llama}
  llama3.3-70b:
    MODEL: meta-llama/Llama-3.3-70B-Instruct
    CONFIG: llama3_3/70B_full
    TOKENIZER: *llama
    # The model takes 131 GiB, and so does each checkpoint.
    WORKSPACE: 500Gi
  qwen2.5-1.5b:
    MODEL: Qwen/Qwen2.5-1.5B-Instruct
    CONFIG: qwen2_5/1.5B_full
    TOKENIZER: [tokenizer.path=/workspace/model/vocab.json, tokenizer.merges_file=/workspace/model/merges.txt]
