"""What a person asserts, sentence by sentence, in the even spelling that phrases are matched against."""

import re
from collections.abc import Iterator
from functools import cache

from agentloop.extensions.memory.gate.patterns import Phrases
from agentloop.extensions.memory.gate.vocabulary import SPELLINGS
from agentloop.text import Verbose

SENTENCE_BREAK = Verbose(r"\s (?: (?<=\n) | (?<=[.!?].) (?<!\b[A-Z][rs]\..) (?<!\bMrs\..) (?<!\.[ge]\..) )")
_TOKEN = Verbose(
    r"""`[^`\n]{1,200}` | "[^"\n]{1,200}" | “[^“”\n]{1,200}” | '\w[^'\n]{1,200}'(?!\w)
    | \w+ (?: (?: ['./] | :(?=\d) | ,(?=\d{3}) ) \w+ )* | [-=]> | → | && | [,:;(\u2013—] | [ ]-+[ ]"""
)
_IDENTIFIER = Verbose(
    r"\b (?: (?: [a-z]{1,20}[-_] )? (?= \d++ [a-z]++ \d | [a-z]++ \d ) [a-z\d]{6,} | [a-z]{2,20} [-_] \d{3,} )"
)
_SEEKS_AGREEMENT = Verbose(r"(?i) \b (?: right | correct | \w{2,6}n'?t[ ](?: we | i | it | you ) ) \?")
_MARKS = dict.fromkeys(("->", "=>", "→", "&&"), "then") | dict.fromkeys((";", "(", "\u2013", "—", " - ", " -- "), ",")
_OFTEN_MISTYPED = ("remember", "forget", "always", "prefer", "actually", "decided", "finally", "finished", "because")
_QUOTED = {"`": "CODE", '"': "QUOTE", "“": "QUOTE", "'": "QUOTE"}

_POLITE_ORDER = Phrases("""
    (can|could|would|will) you [please] !(remember (what|when|where|who|how|which|why|if|whether|the))
        &(<assist>|<record>|(always|never) (<assist>|check|make)|stop|make|not|hold|hang)
""")
_QUESTION = Phrases("""
    ^ (what|which|who|why|where|when|how) <auxiliary> !(not|why|what|how)
    ^ (how (much|many|long|come|about|often)|what about|what if|any (idea|ideas|tips|chance))
    ^ (is|are|was|were|does|did|can|could|should|would|will|shall|am) [not] (<pronoun>|anyone)
    ^ (do|have) (i|you|we|they)
    (. (who|why) _|^ (is|are|does|should) <determiner>)
    (so|and|but) (what|which|how|where) (should|can|do|would) (i|we|you)
""")
_NOT_ASSERTED = Phrases("""
    (^ (maybe|perhaps|ideally|someday|one day)|should (probably|maybe)|leaning (towards|to)|tempted to|toying with)
    ^ if (i|we) (had|were|was|won|could|decided|went|chose|used|switched|picked|ever decide)
    (i|we) [am|are|was|were] [still] (might|wish|wonder*|hope|hoping|considering|debating|thinking (of|about))
    (not sure|no idea|unsure|wondering) (if|whether|which|what|why|how)
    (have|has|can|still) not [yet|really] (decide*|agreed|settled|chosen|picked|finished|figured|made up)
    (need|have|yet|trying|help me|help us) [to] (decide|figure out|work out|find out|choose)
    ~i ~we ~you ~already ~never (says|said|told me|wrote|writes|claims|insists|reckons|thinks) !(no|yes|#)
    (~i ~we ~you (used to|keeps|likes to) (say*|tell*)|i (heard|read) (that|somewhere)|supposedly|rumour has)
    (when (i|we) (was|were) (a kid|kids|little|young*)|as a (kid|child)|growing up|back in the day|in the olden)
    (according to|the saying|the phrase|the sentence|the quote|the lyric*|the proverb)
    ^ (explain|tell me|show me|teach me|remind me|walk me through|find out|check) (how|why|what|whether|if|the steps)
    ^ ((write|draft|compose|make up|generate) [me|us] (a|an|some) !(note)|define)
""")
# What follows one of these is made up or is text to work on, however many sentences it runs to.
_SETS_A_SCENE = Phrases("""
    ^ (suppose|imagine|pretend|hypothetically|in theory|what if|say (i|we|you)|yeah right|oh sure|once upon)
    ^ (lets (say|pretend|imagine|assume|suppose|play)|act (as|like)|you are (a|an|now)
        !(life*|star|genius|legend|gem)|you (be|play) (the|a|my))
    (role play*|roleplay*|in character|thought experiment|fun fact|i (dreamt|dreamed|had a dream)|protagonist|villain)
    ((in|for) (my|the|this|our) [_] <fiction> !(club|group)|my character|^ (quiz|riddle|trivia|joke|true or false))
    ^ (write|draft|compose|make up|generate|continue|tell) [me|us] (a|an|the|this) [_] [_] (<fiction>|poem|song|joke)
    ^ (translate|rephrase|reword|proofread|how do you say|(fix|check|correct) (the|my) (grammar|spelling))
    ^ (is|does) this (sentence|wording|line|sound|read)
    ^ (for|in) this (chat|conversation|exercise)
""")
_ENDS_A_SCENE = Phrases(". (anyway|btw|by the way|separately|unrelated|seriously|for real|out of character)")
_IDIOM = Phrases("""
    never (mind|been !(a|an)|seen|heard|tried|knew|thought|had|felt|give up|gets old|again $|say never|too late|ending)
    (to be (honest|fair|clear)|you never know|than never|now or never|as always|like always|almost always|not always)
    always (forget*|wanted|been|loved|thought|wondered|dreamed|here|there|welcome|great|good|nice|fun|a pleasure)
    no (worries|problem|problems|thanks|thank you|idea|clue|rush|way|biggie|need|pressure|kidding|matter|wonder)
    (not (sure|bad|really|yet|much|now|today|at all|too bad|great|going to lie)|or not|why not|if not)
    (i|we|they|he|she) [can|do|could|will|still|just] [not|never|always] (remember|forget)
""")


def assertions(text: str) -> list[str]:
    """Each sentence up to where it starts to ask, suppose or report, and without its figures of speech."""
    found, in_a_scene = [], False
    for raw in SENTENCE_BREAK.re.split(text):
        sentence, ordered = _POLITE_ORDER.re.subn(" , please ", spelled_out(raw))
        if in_a_scene and not _ENDS_A_SCENE.found_in(sentence):
            continue
        in_a_scene = _SETS_A_SCENE.found_in(sentence)
        sentence = _up_to(_SETS_A_SCENE, sentence)
        if _QUESTION.found_in(sentence):
            sentence = _up_to(_QUESTION, sentence)
        elif raw.rstrip("! ").endswith("?") and not ordered:
            sentence = "" if _SEEKS_AGREEMENT.re.search(raw) else f"{sentence.rpartition(' , ')[0]} . "
        sentence = _up_to(_NOT_ASSERTED, sentence)
        if sentence.strip(" ."):
            found.append(_IDIOM.re.sub(" IDIOM ", sentence))
    return found


def _up_to(phrases: Phrases, sentence: str) -> str:
    match = phrases.re.search(sentence)
    return f"{sentence[: match.start()]} . " if match else sentence


def spelled_out(text: str) -> str:
    """Lower-case words with a space each side, between full stops: `Don't!` gives ` . do not . `."""
    spellings, words = _spellings(), []
    for token in _TOKEN.re.findall(_IDENTIFIER.re.sub("ID", text.lower().replace("\u2019", "'"))):
        bare = token.replace("'", "")
        words.append(_QUOTED.get(token[0]) or spellings.get(token) or spellings.get(bare, bare))
    return f" . {' '.join(words)} . ".replace(" id rather ", " i would rather ")


@cache
def _spellings() -> dict[str, str]:
    slips = {slip: word for word in _OFTEN_MISTYPED for slip in _slips(word)}
    return slips | dict(re.findall(r"([\w']+)=([\w ]+)", SPELLINGS)) | _MARKS


def _slips(word: str) -> Iterator[str]:
    """The word with an inner letter left out, doubled or swapped with the next."""
    for index in range(1, len(word) - 1):
        before, letter, after = word[:index], word[index], word[index + 1 :]
        yield from (before + after, before + letter * 2 + after, before + after[0] + letter + after[1:])
