"""The `@tool` decorator. It imports nothing of ours, so that a user's file loads at once."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

Method = TypeVar("Method", bound=Callable[..., Any])
MARK = "__compass_tool__"


@overload
def tool(method: Method, /) -> Method: ...
@overload
def tool() -> Callable[[Method], Method]: ...
def tool(method: Any = None, /) -> Any:
    '''Offer a method of an environment to the model. It stays an ordinary method, which your own tests can call.

    The tool's name is the method's. Its description and the schema of its arguments come from the docstring and the
    signature.

    Example:
        ```python
        class Shop:
            @tool
            def refund(self, order_id: str) -> str:
                """Refund an order."""
        ```
    '''
    if method is None:
        return tool
    if not callable(method) and not isinstance(method, classmethod):
        raise TypeError("@tool goes on a method, and takes no arguments.")
    setattr(getattr(method, "__func__", method), MARK, True)
    return method
