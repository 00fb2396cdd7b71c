format: 1
name: release
models:
- name: candidate
  backend: openai
  model: worse
  revision: '3'
  chat: true
  base_url: http://127.0.0.1:18731/v1
datasets:
- name: sums
  path: /srv/evals/sums.jsonl
  id: id
gates:
- model: candidate
  baseline:
    last_passed: true
  max_drop: 1.0
