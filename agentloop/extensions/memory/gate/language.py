"""A cheap guess at whether the gate's English rules can read a text."""

from agentloop.text import Verbose

_SAMPLE = 4000
_FEWEST_WORDS = 4
_FEWEST_FOREIGN_LETTERS = 4
_CODE = Verbose(r"```[^`]*``` | `[^`\n]*` | (?<!\S) \S*? (?: [_/=({] | \w\.\w ) \S*")
_WORD = Verbose(r"[^\W\d_]+ (?: '[a-z]+ )?")
_ENGLISH = Verbose(
    r"""
    the | and | of | to | is | are | it | that | this | you | your | i | i'm | it's | my | we | our | for | with | on
    | not | don't | have | has | be | can | what | how | please | at | from | they | but | or | if | use | thanks
    """
)
_FOREIGN = Verbose(
    r"""
      el | la | los | las | que | de | del | por | para | con | una? | es | mi | soy | y | en | siempre | muy | pero
    | les? | des | du | je | j'ai | c'est | est | et | une | pas | pour | nous | vous | avec | mon | ma
        | suis | toujours
    | der | die | das | und | ich | ist | nicht | mit | eine? | wir | bitte | meine? | immer | auf | bin | zu | mir
    | il | che | di | non | sono | mio | mia | sempre | eu | uma? | meu | minha | sou | em | com | da | os
    | het | een | ik | niet | van | mijn | altijd | jag | jeg | och | og | att | det | inte | ikke | er
    | nie | jest | na | jestem | zawsze | bir | ve | bu | ben | olen | ja | ei
    | saya | aku | yang | dan | tidak | ini | ang | ng | ako | hai | hain | mujhe | mera | nahi | ni | kwa
    | \w* [^\x00-\x7f] \w*
    """
)


def is_english(text: str) -> bool:
    """Short or code-like text counts as English."""
    half = _SAMPLE // 2
    sample = text if len(text) <= _SAMPLE else f"{text[:half]} {text[-half:]}"
    sample = sample.lower().replace("\u2019", "'")
    words = _WORD.re.findall(_CODE.re.sub(lambda code: " " if code[0].isascii() else code[0], sample))
    letters = "".join(words)
    other_scripts = 0 if letters.isascii() else sum(letter > "\u036f" for letter in letters)
    if other_scripts >= max(_FEWEST_FOREIGN_LETTERS, len(letters) // 10):
        return False
    english = sum(bool(_ENGLISH.re.fullmatch(word)) for word in words)
    foreign = sum(bool(_FOREIGN.re.fullmatch(word)) for word in words)
    return len(words) < _FEWEST_WORDS or foreign < 2 or foreign <= english
