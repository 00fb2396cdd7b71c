import pytest

from tests.support.servers import Response, completion


@pytest.fixture
def chat(scripted, short_waits):
    """Start a server that answers with `respond(messages)`. Its `model(...)` is a spec's model or judge."""

    def start(respond):
        def handle(call):
            response = respond(call.body["messages"])
            return completion(response) if isinstance(response, str) else response

        return scripted(handle)

    return start


@pytest.fixture
def overloaded():
    return Response({"error": {"message": "overloaded"}}, 503)
