"""Wording too common to flag by itself, which counts when the reply treats it as something that lasts."""

from agentloop.extensions.memory.gate.facts import FactType
from agentloop.extensions.memory.gate.patterns import Phrases
from agentloop.extensions.memory.gate.sentences import spelled_out

_OPENING = 200

_ACCEPTS = """
    ^ (got it|understood|noted|will do|saved|stored|recorded|of course|[that] makes sense|good to know)
    i will !(check|look|search|try|need|see|be|wait|let you|notify|remind|stay) _
    (i have (*ed|put)|, (got it|understood) $)
    ^ [that is|that seems|sounds] [a] (sensible|useful|reasonable|smart|handy|fair|good (rule|system|plan|practice))
"""
# Each type, what the person says, and how the reply takes it.
_EXCHANGES = (
    (
        FactType.correction,
        "(<restated>|actually|instead|now|left|changed|moved|not _|said|no , #)",
        """
        ^ (my mistake|my error|my bad|[my] apologies|corrected|updated|you are right|sorry , !(i|here|let|to))
        (stand corrected|for (the correction|correcting|clarifying|the update)|the mix up|i will correct|, sorry $)
        """,
    ),
    (
        FactType.insight,
        "(because|since|was|were|when|if|after|unless|only|so|why|than|*s the|*ed the|from)",
        """
        (that (explains|would explain|would do it)|glad you found|^ classic $|gotcha)
        (good|nice|great|useful|interesting) (find|catch|tip|lesson|insight|pattern|observation)
        """,
    ),
    (
        FactType.decision,
        "(we|our|lets|will|going|chose|picked|instead|over|because|since|for the|it is)",
        "((good|solid|sensible|smart|wise) (choice|decision|pick)|. !(<pronoun>|here|there|sorry) _ [_] it is $)",
    ),
    (FactType.preference, "(i|me|my|please|no|only)", "(<henceforth>|i will (always|never|stop|avoid|stick to|skip))"),
    (FactType.goal, "(*ed|done|got|made|over|won|ran|hit|sold|finally|officially)", ". (congrat*|well done)"),
    (
        FactType.preference,
        "((for|to|with) me|only|(i|we) (do not|can not|like|hate|dislike|avoid|want|find)|when you|<style>|<replies>)",
        _ACCEPTS,
    ),
    (FactType.explicit, "((my|our) _ [_] [_] (is|are|has)|i (am a|am an|live|work|have|teach|study|take))", _ACCEPTS),
    (
        FactType.decision,
        "(lets _ _ _|we (are [not] *ing|will) _ _ _|going to !(<determiner>)|chose|picked|approved|agreed)",
        _ACCEPTS,
    ),
    (FactType.insight, "(because|since|comes from|fixes|fixed|than)", _ACCEPTS),
    (
        FactType.convention,
        "(we|our|here|<weekly>|always|never|every*|each|all|must|should|means|*s (are|go|get))",
        _ACCEPTS,
    ),
)
_TAKEN_UP = [(fact, Phrases(said), Phrases(reply)) for fact, said, reply in _EXCHANGES]

# The reply may state the fact itself only when the person asked for that very kind of thing.
_ANSWERS = (
    (
        FactType.decision,
        Phrases("(or|which|pick|choose|decide)"),
        Phrases("^ (we will|lets) (use|go with) ... <because>"),
    ),
    (FactType.insight, Phrases("(why|what|any|did you)"), Phrases("(root cause|the (cause|problem|culprit|bug) was)")),
    (FactType.convention, Phrases("(this|our) <group>"), Phrases("(the|our) [_] (convention|policy) [here] is")),
    (FactType.runbook, Phrases("(we|our)"), Phrases(". [_] [_] <procedure> ... : ... <action>")),
)


def taken_up(passage: str, reply: str) -> FactType | None:
    opening = _opening(reply)
    return next((fact for fact, said, took in _TAKEN_UP if said.found_in(passage) and took.found_in(opening)), None)


def answered(said: str, reply: str) -> FactType | None:
    question = spelled_out(said)
    fitting = (fact for fact, asks, states in _ANSWERS if asks.found_in(question) and states.found_in(_opening(reply)))
    return next(fitting, None)


def _opening(reply: str) -> str:
    return spelled_out(reply[:_OPENING].replace(". ", ", ").replace("! ", ", "))
