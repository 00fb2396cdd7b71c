name: judged
models:
  - {name: candidate, model: candidate, revision: "2", backend: openai, base_url: "http://127.0.0.1:18731/v1"}
judge: {model: judge, revision: "1", backend: openai, base_url: "http://127.0.0.1:18731/v1"}
datasets:
  - {name: faq, path: faq.csv, scorer: judge}
