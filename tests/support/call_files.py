"""Model-written tools, messages and calls for a user's file."""

WEATHER = {
    "name": "get_weather",
    "description": "Today's weather.",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
            "days": {"type": "integer"},
        },
        "required": ["city"],
    },
}
EMAIL = {
    "name": "send_email",
    "description": "Sends an email.",
    "parameters": {
        "type": "object",
        "properties": {"to": {"type": "array", "items": {"type": "string"}}, "body": {"type": "string"}},
        "required": ["to", "body"],
    },
}
CLOCK = {"name": "get_time", "parameters": {"type": "object", "properties": {}}}


def offered(*tools):
    return [{"type": "function", "function": tool} for tool in tools]


def user(text):
    return {"role": "user", "content": text}


def weather(city, **arguments):
    return {"name": "get_weather", "arguments": {"city": city, **arguments}}


def row(question, *calls, tools=(WEATHER, EMAIL)):
    return {"messages": [user(question)], "tools": offered(*tools), "expected_calls": list(calls)}
