name: release
models:
  - name: candidate  # The DAG adds the adapter.
    backend: transformers
    model: HuggingFaceTB/SmolLM2-135M-Instruct
  - name: base
    backend: transformers
    model: HuggingFaceTB/SmolLM2-135M-Instruct
datasets:
  - name: facts
    path: data/facts.csv
    prompt: "Question: {question}\nAnswer:"
    method: loglikelihood
    shots: 3
gates:
  - {model: candidate, dataset: facts, min_score: 40}
