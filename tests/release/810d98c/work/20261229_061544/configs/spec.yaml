format: 1
name: judged
models:
- name: candidate
  backend: openai
  model: candidate
  revision: '2'
  chat: true
  base_url: http://127.0.0.1:18731/v1
datasets:
- name: faq
  path: /srv/evals/faq.csv
  scorer: judge
judge:
  backend: openai
  model: judge
  revision: '1'
  base_url: http://127.0.0.1:18731/v1
