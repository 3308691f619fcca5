"""Reports of work: progress, heartbeats and lists of files. They are out of date as soon as they are read."""

import re

from agentloop.extensions.memory.gate.sentences import SENTENCE_BREAK
from agentloop.text import Verbose

_NOTICE = Verbose(
    r"""
    \W{0,6} (?: heartbeat | progress | status | keep-?alive | health[ ]?check | cron | watchdog | monitor | scheduled )
        (?: [ ]\w+ )? [ ]? (?: [\]:\#] | [ _](?: ok | passed | failed )\b | $ )
    | \W{0,6} (?: (?: i'?m[ ] | it'?s[ ] )? still[ ] (?: working | running | processing | waiting ) | working[ ]on[ ]it
        | one[ ]moment | please[ ]wait ) (?! .* [.!?][ ]\w )
    | .{0,40}? (?: [█▓▒░■]{3} | \[[=\#]{3} | ⏳ )
    """
)
# Any one of these turns up in what people say; two together make a notice.
_SIGNS = (
    Verbose(r"\d (?: [ ]?% | [ ]?/[ ]?\d | [ ](?: out[ ] )?of[ ]\d ) | \#\d | \b (?: exit[ ]code | uptime | eta ) \b"),
    Verbose(
        r"""\b (?: in[ ]progress | so[ ]far | still[ ]\w+ing | remaining | continuing | queued | pending | retrying
        | elapsed | healthy | alive | idle | no[ ](?: new | changes | errors | action ) | nothing[ ](?: is | to | new )
        | next[ ](?: run | check ) | (?: started | finished | completed? | checked )[ ](?: at | in )[ ]\d+ ) \b
        | \d \S{0,8} [ ] (?: \w+[ ] )? (?: done | complete | processed | passed | sent | written | ready ) \b"""
    ),
    Verbose(
        r"""^ \[ | ^ \W{0,3} (?: [\w-]+[ ] ){0,2} (?: job | task | worker | \w*agent | build | pipeline | sync | backup
        | deploy | service | scan | import | upload | batch | step | run | check | \w+[ ]update ) \b"""
    ),
)
_OWN_VOICE = Verbose(
    r"""\W{0,3} (?: \S*\d\S*[ ] )? (?: i | we | my | our | no | actually | please | remember | note | let'?s | turns
    | from | to | if | when | always | never | the[ ](?: root | cause | reason ) ) \b | .* \b (?: my | remember ) \b"""
)
_PATH = r"`? [\w./\\-]{1,120} (?<= \w ) \. [a-z]\w{0,5} `?"
_CHANGED = (
    r"(?i: edited | modified | changed | updated | created | deleted | added | touched | renamed | wrote | saved )"
)
_FILE_LINE = Verbose(
    rf"""(?m) ^ [ \t]{{0,8}} (?: [-*•] | \d+\. | [MADRU?]{{1,2}} | (?: {_CHANGED} | new[ ]file ) :? )? [ \t]{{0,8}}
    {_PATH} (?: [ \t]{{0,40}} [(|:+\u2013—-] .* )? [ ]? $ \n?"""
)
_FILE_HEADING = Verbose(rf"(?m) ^ (?= .{{0,60}} : [ ]? $ ) .*? \b (?: {_CHANGED} | [Ff]iles ) \b .* \n?")
_FILES_IN_A_SENTENCE = Verbose(rf"\b {_CHANGED} (?: [ ]\w+ ){{0,3}} :? [ ] {_PATH} [ ,] .{{0,60}}? (?<!\S) {_PATH}")


def without_progress(text: str) -> str:
    return "\n".join(line for line in text.split("\n") if not _is_notice(line.lower()))


def _is_notice(line: str) -> bool:
    if _NOTICE.re.match(line):
        return True
    return not _OWN_VOICE.re.match(line) and sum(bool(sign.re.search(line)) for sign in _SIGNS) > 1


def without_file_lists(text: str) -> str:
    if not re.search(r"\.[a-z]", text):
        return text
    rest, files = _FILE_LINE.re.subn("", text)
    rest, headings = _FILE_HEADING.re.subn("", rest)
    text = rest if files and files + headings > 1 else text
    for sentence in filter(_FILES_IN_A_SENTENCE.re.search, SENTENCE_BREAK.re.split(text)):
        text = text.replace(sentence, "", 1)
    return text
