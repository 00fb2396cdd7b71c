# Does a system prompt help? Both datasets are model-written samples, too small to tell.
name: judged
models:
  - &plain
    name: plain
    backend: transformers
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    generation: {max_tokens: 48}
    sharding: {per_model: 1}
  - <<: *plain
    name: brief
    add: {system: Answer in one short sentence.}
judge:
  backend: openai
  model: gpt-5-mini
  conn_id: judge
  options: {check_model: false}
datasets:
  - name: sums
    path: data/sums.jsonl
    limit: 2
    scorer: {cascade: [number, judge]}
  - name: advice
    path: data/advice.jsonl
    scorer: {pairwise: {baseline: plain}}
