"""Chat templates with tools. They are our own, and each has a habit of some vendor's much longer template."""

TOOLS = [
    {
        "name": "weather",
        "description": "Gives the weather.",
        "parameters": {"type": "object", "properties": {"zip": {"type": "string"}, "days": {"type": "integer"}}},
    }
]
JSON_CALL = '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }} }'
HERMES_CALL = f"<tool_call>{JSON_CALL}</tool_call>"
EACH_ARGUMENT = "{% for key, value in call.function.arguments.items() %}"
GLM_CALL = (
    f"<tool_call>{{{{ call.function.name }}}}{EACH_ARGUMENT}<arg_key>{{{{ key }}}}</arg_key>"
    "<arg_value>{{ value if value is string else value | tojson }}</arg_value>{% endfor %}</tool_call>"
)


def tool_template(
    call=HERMES_CALL,
    *,
    tools="{{ tools | tojson }}",
    calls="message.tool_calls",
    after_calls="<|im_end|>",
    result="{{ message.name }}/{{ message.tool_call_id }}: {{ message.content }}",
    check="false",
):
    """Return a template in ChatML. It refuses a message with calls for which the condition `check` holds."""
    return (
        f"{{% if tools %}}Tools: {tools}{{% endif %}}"
        "{% for message in messages %}<|im_start|>{{ message.role }}: "
        f"{{% if message.role == 'tool' %}}{result}<|im_end|>"
        f"{{% elif message.tool_calls %}}{{% if {check} %}}{{{{ raise_exception('Not so.') }}}}{{% endif %}}"
        "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}"
        f"{{{{ message.content }}}}{{% for call in {calls} %}}{call}{{% endfor %}}{after_calls}"
        "{% else %}{{ message.content }}<|im_end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant: {% endif %}"
    )
