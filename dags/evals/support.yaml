# The tasks are model-written samples. A real gate needs some hundreds: a dry run says what drop it can detect.
name: support
models:
  - &candidate
    name: candidate
    backend: openai
    model: support-agent-next
    conn_id: llm_gateway
    revision: "1"  # Change it whenever the model behind the name changes.
    generation: {temperature: 0.7}
  - <<: *candidate
    name: production
    model: support-agent
user: {backend: openai, model: simulator, conn_id: llm_gateway, revision: "1"}
datasets:
  - name: refunds
    path: data/refunds.jsonl
    environment: "shop.py:Shop"
    prompt:
      - role: system
        content: >-
          You are a shop's support agent. Look an order up before you act on it. Refund a delivered order if it
          arrived at most 30 days ago. Cancel an order that has not shipped. Politely refuse anything else.
    max_steps: 12
    repeats: 4
gates:
  - {model: candidate, min_score: 50}
  - {model: candidate, baseline: production, max_drop: 5}
  - {model: candidate, baseline: production, dataset: refunds, metric: pass^4, max_drop: 10}
