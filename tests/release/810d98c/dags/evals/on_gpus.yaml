name: on_gpus
models:
  - name: smollm2
    backend: vllm
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    resources: {gpus: 1, cpus: 4, memory: 16Gi}
datasets:
  - gsm8k
  - {name: mmlu, method: loglikelihood}
# One pod for both datasets, so the model loads once.
sharding: {per_model: 1}
