format: 1
name: killed
models:
- name: unpinned
  backend: openai
  model: unpinned
  chat: true
  base_url: http://127.0.0.1:18731/v1
  concurrency: 1
datasets:
- name: sums
  path: /srv/evals/sums.jsonl
  id: id
gates:
- model: unpinned
  min_score: 70.0
