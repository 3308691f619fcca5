"""The shop's orders. A real service would keep them in its own database."""

from dataclasses import dataclass


@dataclass
class Order:
    number: int
    customer: str
    item: str
    euros: int
    card: str
    status: str


class Shop:
    def __init__(self) -> None:
        self.orders = [
            Order(7, "ann", "kettle", 40, "4111 1111 1111 1111", "delivered"),
            Order(8, "bob", "toaster", 25, "5555 5555 5555 4444", "shipped"),
        ]

    def find(self, customer: str, number: int) -> Order | None:
        return next((each for each in self.orders if (each.customer, each.number) == (customer, number)), None)
