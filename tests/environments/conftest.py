import pytest

from tests.environments.shop import Shopping, follow_script
from tests.support.tool_server import ToolServer


@pytest.fixture
def shopping(project):
    with ToolServer(follow_script) as server:
        yield Shopping(project, server)
