"""The vllm backend, which runs vLLM's engine in this process.

`backend` decides how the engine is started, and `engine` drives it. `longrope` switches between two engines for a model
whose position encoding depends on the text's length. `worker` runs inside vLLM, and checks what it has loaded.
"""
