name: release
models:
  - {name: candidate, model: worse, revision: "3", backend: openai, base_url: "http://127.0.0.1:18731/v1"}
datasets:
  - {name: sums, path: sums.jsonl, id: id}
gates:
  - {model: candidate, baseline: {last_passed: true}, max_drop: 1.0}
