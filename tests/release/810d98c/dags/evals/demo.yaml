# Both datasets are model-written samples, too small to rank models by.
name: demo
models:
  - name: smollm2
    backend: transformers
    model: HuggingFaceTB/SmolLM2-135M-Instruct
datasets:
  - name: facts
    path: data/facts.csv
    prompt: "Question: {question}\nAnswer:"
    method: loglikelihood
    shots: 3
  - name: sums
    path: data/sums.jsonl
    generation: {max_tokens: 96}
gates:
  - {model: smollm2, dataset: facts, min_score: 40}
