format: 1
name: release
models:
- name: candidate
  backend: openai
  model: candidate
  revision: '2'
  chat: true
  base_url: http://127.0.0.1:18731/v1
  prices:
    input: 1.0
    output: 2.0
- name: prod
  backend: openai
  model: prod
  revision: '1'
  chat: true
  base_url: http://127.0.0.1:18731/v1
  prices:
    input: 1.0
    output: 2.0
datasets:
- name: sums
  path: /srv/evals/sums.jsonl
  id: id
- name: head
  path: /srv/evals/sums.jsonl
  limit: 12
groups:
  both:
    sums: 1.0
    head: 1.0
gates:
- model: candidate
  dataset: sums
  min_score: 80.0
- model: candidate
  baseline:
    model: prod
  max_drop: 1.0
