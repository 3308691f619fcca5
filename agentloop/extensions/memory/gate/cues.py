"""Finds the types of fact that a person's words state, trying the surest evidence first."""

from agentloop.extensions.memory.gate.facts import FactType
from agentloop.extensions.memory.gate.pastes import reads_as_a_document
from agentloop.extensions.memory.gate.patterns import Phrases
from agentloop.extensions.memory.gate.replies import taken_up
from agentloop.extensions.memory.gate.rules import FOR_THE_MOMENT, LOOSE_RULES, RULES
from agentloop.extensions.memory.gate.sentences import assertions
from agentloop.text import Verbose

_STEP = Phrases("(.|,|:|and|then|next|first|finally|you|is just) [you|we|i] [just] &(<action>|CODE|<verb_and_object>)")
_LISTED_STEP = Verbose(r"(?m) ^ [ ]{0,4} (?: \$ | \d[.)] | (?i:step)[ ]\d:? ) [ ] [A-Za-z./`]")
_HEADING = Phrases("""
    (<procedure>|what to do|in that order|. !(<pronoun>) _ ... : |. _ [_] [_] goes|. first _ ... ... finally)
    . [ok|so] [,] (to|for|how|when|whenever|if|every|each|before|after|*ing) !(i|you|me|be|now|that|this) _
""")
_IN_PASSING = Phrases("""
    (^ sure ,|lol|haha*|ugh|wow|omg|yay|hey|hi|hello|bye|thanks|thank !(god))
    (congrats|brb|hope*|sorry to|maybe|probably|might|i think|let you know)
    (awesome|amazing|great|cool|fun|funny|lovely|beautiful|wonderful)
    (special|inspir*|boring|annoying|weird|tough|nice|pretty good)
    (feel*|felt|glad|happy|proud|excit*|grateful|sad|tired|bored|hungry|love*|enjoy*|passion*|life|journey|weather)
    (i (would like|need|want) (to|help)|i am looking|not what i)
    (not working|(does|did) not work|error|it seems|help $|no idea)
    . [<filler>] [,] (check|try|fix|run|redo|cancel|change|remind|write|draft|find|make|list|explain|show|tell|open|use)
    (. give me (a|an|some)|(the|your) (output|result|answer|code|sum|total|link) (is|was|looks))
    (today|tomorrow|yesterday|this (morning|afternoon|evening|week|weekend)|in a (bit|minute|sec)|again $|IDIOM)
    (is|are|am|be) (late|delayed|stuck|waiting|ready|broken|out of !(date)|busy|sick|ill)
    (when|once) (it is|you are) done
    (<at_hand>|(i am|we are) [just] (*ing (out|home|off|late)|off|on my|back|here)|(is|are) (running|down|killing))
    (you (always|never|are|sent|gave)|dream*|joy|memories|support*|together|forward to|can not wait|each other)
""")
_A_TASK = Phrases("(please|thanks|thank you|i (would like|need|want|will)|(for|tell|show|send|give|let|help) me)")
_FEWEST_STEPS = 3
_WORDS_OF_A_STATEMENT = range(4, 50)


def cues(said: str, reply: str) -> dict[FactType, str]:
    """Each type of fact in what a person `said`, with the reason."""
    sentences = assertions(said)
    passage = "".join(sentence.rstrip(" .") for sentence in sentences) + " . "
    # People lead with their point, while a document has a "remember" or an "always" somewhere in its body.
    is_document = reads_as_a_document(said)
    if is_document:
        sentences = sentences[:1]
    found: dict[FactType, str] = {}
    for sentence in sentences:
        for fact, reason, wording, vetoes in RULES:
            if wording.found_in(sentence) and not any(veto.found_in(sentence) for veto in vetoes):
                found[fact] = reason
                break
    if sentences and _HEADING.found_in(sentences[0] if is_document else passage) and _lists_steps(said, passage):
        found[FactType.runbook] = "lists steps"
    if is_document or not _is_plain(passage):
        return found
    if not found and "?" not in said:
        found = {fact: "a plain statement" for fact, wording in LOOSE_RULES.items() if wording.found_in(passage)}
    accepted = taken_up(passage, reply)
    # A correction can restate a fact of any type, so it counts beside whatever else was found.
    if accepted and (not found or accepted is FactType.correction):
        found.setdefault(accepted, "a statement that the reply takes up")
    return found


def _is_plain(passage: str) -> bool:
    """Someone who neither chats nor sets a task, but says how things are, usually means it to be known."""
    words = sum(word[0].isalnum() for word in passage.split())
    return words in _WORDS_OF_A_STATEMENT and not (_IN_PASSING.found_in(passage) or FOR_THE_MOMENT.found_in(passage))


def _lists_steps(said: str, passage: str) -> bool:
    commands = "".join(said.split("```")[1::2]).strip().splitlines()
    steps = max(len(_STEP.re.findall(passage)), len(_LISTED_STEP.re.findall(said)), len(commands))
    # In a long enough list, people leave the verb out of some steps.
    steps += steps > 1 and passage.count(" , ") > 1
    return steps >= _FEWEST_STEPS and not (_A_TASK.found_in(passage) or FOR_THE_MOMENT.found_in(passage))
