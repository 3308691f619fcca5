"""Fits the ranking weights on LoCoMo, tests them on conversations left out of the fit, and drops each signal in turn.

python -m benchmarks.recall_weights LOCOMO_FOLDER
"""

import asyncio
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agentloop.config.schema import MemorySettings
from agentloop.extensions.memory.search import Embedder
from agentloop.extensions.memory.search.ranking import MEANING_WEIGHTS, WORD_WEIGHTS, Candidate, best_of, candidates
from agentloop.extensions.memory.search.signals import Signals
from agentloop.storage.database import Database
from agentloop.storage.sqlite import open_sqlite
from benchmarks.locomo import Conversation, Question, load_conversations
from benchmarks.recall import IDS_PER_CONVERSATION, index, print_header, print_recalls, query_for

SHRINKAGE, STEPS = 0.3, 15


@dataclass(frozen=True)
class Asked:
    question: Question
    found: list[Candidate]

    def recall(self, weights: Signals) -> float:
        return self.question.recall([match.id % IDS_PER_CONVERSATION for match in best_of(self.found, weights, 10)])

    def labels(self) -> list[float]:
        evidence = self.question.evidence
        return [(candidate.id % IDS_PER_CONVERSATION in evidence) / len(evidence) for candidate in self.found]


def fit(questions: Sequence[Asked]) -> Signals:
    """Softmax regression over each question's candidates, by Newton's method with bounded steps."""
    cases = [
        (np.array([candidate.signals for candidate in asked.found], float), np.array(asked.labels()))
        for asked in questions
        if asked.found
    ]
    weights = np.zeros(len(Signals._fields))
    for _ in range(STEPS):
        slope, curvature = -SHRINKAGE * weights, SHRINKAGE * np.eye(len(weights))
        for signals, labels in cases:
            odds = np.exp(signals @ weights)
            chances = odds / odds.sum()
            centred = signals - chances @ signals
            slope += labels @ centred
            curvature += labels.sum() * (centred.T * chances) @ centred
        step = np.linalg.solve(curvature, slope)
        weights += step / max(1, np.abs(step).max())
    return Signals(*weights.round(1).tolist())


async def ask(db: Database, conversation: Conversation, embedder: Embedder | None) -> list[Asked]:
    return [
        Asked(question, await db.read(candidates, [conversation.name], query_for(question.text, embedder), 10))
        for question in conversation.questions
    ]


def report(groups: Sequence[Sequence[Asked]], shipped: Signals) -> None:
    def show(method: str, weights: Sequence[Signals]) -> None:
        print_recalls(method, [[asked.recall(w) for asked in group] for group, w in zip(groups, weights, strict=True)])

    show("as shipped", [shipped] * len(groups))
    show("held out", [fit([asked for other in groups if other is not group for asked in other]) for group in groups])
    for name, weight in shipped._asdict().items():
        if weight:
            show(f"without {name}", [shipped._replace(**{name: 0})] * len(groups))
    print("fitted on all:", fit([asked for group in groups for asked in group]), end="\n\n")


async def main(locomo: Path) -> None:
    conversations, embedder = load_conversations(locomo), Embedder(MemorySettings().embedding_model)
    with tempfile.TemporaryDirectory() as folder:
        async with open_sqlite(Path(folder)) as db:
            await index(db, conversations, embedder)
            for used, shipped in ((None, WORD_WEIGHTS), (embedder, MEANING_WEIGHTS)):
                print_header(conversations)
                report([await ask(db, conversation, used) for conversation in conversations], shipped)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
