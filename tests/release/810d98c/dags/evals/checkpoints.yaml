# Needs the Connection llm_gateway. The dataset is a model-written sample: a real gate needs thousands of questions.
name: checkpoints
models:
  - {name: candidate, backend: openai, model: named-by-the-event, conn_id: llm_gateway}
  - {name: production, backend: openai, model: production, conn_id: llm_gateway, revision: "1"}
datasets:
  - {name: sums, path: data/sums.jsonl}
gates:
  - {model: candidate, baseline: production, max_drop: 1.0}
