"""A shop's orders, as a support agent sees and changes them."""

from airflow_compass import tool


class Shop:
    def __init__(self, row):
        self.orders = row["orders"]
        self.expected = row["expected"]

    @tool
    def look_up(self, order_id: str) -> dict:
        """Return an order's status, and how many days ago it arrived."""
        return self._order(order_id)

    @tool
    def refund(self, order_id: str) -> str:
        """Refund an order."""
        self._order(order_id)["status"] = "refunded"
        return "Refunded."

    @tool
    def cancel(self, order_id: str) -> str:
        """Cancel an order."""
        self._order(order_id)["status"] = "cancelled"
        return "Cancelled."

    def score(self, messages):
        """The agent passes if each order ends with the status that the policy demands."""
        return {order_id: order["status"] for order_id, order in self.orders.items()} == self.expected

    def _order(self, order_id):
        if order_id not in self.orders:
            raise ValueError(f"There is no order {order_id}.")
        return self.orders[order_id]
