name: killed
models:
  - {name: unpinned, model: unpinned, concurrency: 1, backend: openai, base_url: "http://127.0.0.1:18731/v1"}
datasets:
  - {name: sums, path: sums.jsonl, id: id}
gates:
  - {model: unpinned, min_score: 70}
