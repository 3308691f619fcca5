"""The calls of mem0's `AsyncMemory` that the example makes. Its model takes each message as one fact."""

import uuid

ENTITIES = ("user_id", "agent_id", "run_id")


def check_entities(fields):
    named = [fields[key] for key in ENTITIES if fields.get(key) is not None]
    if not named or any(len(each.split()) != 1 for each in named):
        raise ValueError("One of user_id, agent_id and run_id is needed, and none may hold a space.")


class AsyncMemory:
    def __init__(self):
        self._facts = {}

    @classmethod
    def from_config(cls, config):
        return cls()

    async def add(self, messages, *, user_id=None, agent_id=None, run_id=None, metadata=None):
        check_entities(fields := {"user_id": user_id, "agent_id": agent_id, "run_id": run_id, **(metadata or {})})
        self._facts |= {str(uuid.uuid4()): {"memory": each["content"], **fields} for each in messages}

    async def get_all(self, *, filters, top_k=20):
        check_entities(filters)
        allowed = {key: value["in"] if isinstance(value, dict) else [value] for key, value in filters.items()}
        found = [
            {"id": fact_id, "memory": fact["memory"]}
            for fact_id, fact in self._facts.items()
            if all(fact.get(key) in values for key, values in allowed.items())
        ]
        return {"results": found[:top_k]}

    async def search(self, query, *, filters, top_k=20):
        if not query.strip():
            raise ValueError("The query is empty.")
        return await self.get_all(filters=filters, top_k=top_k)

    async def delete(self, memory_id):
        if self._facts.pop(memory_id, None) is None:
            raise ValueError("There is no such memory.")
