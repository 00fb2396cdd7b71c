# Needs the Connection llm_gateway.
# Change a model's revision whenever the model changes. Until then, its cached replies are reused.
name: nightly
models:
  - {name: production, backend: openai, model: production, conn_id: llm_gateway, revision: "1"}
  - {name: partner, backend: openai, model: partner, conn_id: llm_gateway, revision: "1", optional: true, retries: 1}
datasets:
  - {name: sums, path: data/sums.jsonl}
