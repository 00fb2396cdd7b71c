"""The code that runs in Inspect's interpreter, where nothing else of this package can be imported.

It is a `WorkerProcess` with these actions:

- `load` makes the task, and answers with its `version`, its settings and its metrics.
- `samples` lists the task's samples.
- `start` begins an `episode`, and `reply` gives it a model's reply. Both answer with the episode's next event: `ask`
  (a request for a model) or `done` (the scores).
- `stop` ends an episode at a limit, so that it is scored as it stands. It answers as `reply` does.
- `cancel` forgets an episode, and abandons it if it still runs. It has no answer.

Any answer may instead be a `refusal` (the bridge cannot do what the task wants) or an `error`.
"""
