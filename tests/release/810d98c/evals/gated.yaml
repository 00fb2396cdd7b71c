name: release
models:
  - {name: candidate, model: candidate, revision: "2", backend: openai, base_url: "http://127.0.0.1:18731/v1", prices: {input: 1, output: 2}}
  - {name: prod, model: prod, revision: "1", backend: openai, base_url: "http://127.0.0.1:18731/v1", prices: {input: 1, output: 2}}
datasets:
  - {name: sums, path: sums.jsonl, id: id}
  - {name: head, path: sums.jsonl, limit: 12}
groups:
  both: [sums, head]
gates:
  - {model: candidate, dataset: sums, min_score: 80}
  - {model: candidate, baseline: prod, max_drop: 1.0}
