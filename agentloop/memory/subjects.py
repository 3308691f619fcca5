"""Recognises, without a model, facts that give the one value of something. Two with the same subject contradict."""

import re

_LONGEST = 300
_LEAD = re.compile(r"(?:(?:actually|no|sorry|correction|update|now|please|remember|note|that)\b\W*)*")
_SEVERAL_CLAIMS = re.compile(r"[.!?;]\s+\S|\n|\b(?:and|but|also|too|when|if|unless)\b")
_ATTRIBUTE = re.compile(r"(my|our|the|their|(?:the )?user's) ((?:[\w'-]+ ){1,6}?)(?:is|are) \S")
_STATE = re.compile(r"(?:i |(?:the )?user )?(?:now )?(live|work)s? (?:now )?(in|at|for) \S")
_CHOSEN = {"favourite", "preferred", "current", "default"}
_SINGLE_VALUED = {
    *("name", "age", "birthday", "address", "email", "number", "code", "port", "timezone", "zone", "city", "id"),
    *("deadline", "budget", "version", "url", "host", "region", "employer", "manager", "title", "username"),
}
_SPELLINGS = {"favorite": "favourite", "color": "colour"}


def subject_of(text: str) -> str | None:
    """None unless it is plain: "my sister is a nurse" does not contradict "my sister is 30"."""
    text = text.casefold().replace("\u2019", "'").strip()
    if len(text) > _LONGEST or _SEVERAL_CLAIMS.search(claim := _LEAD.sub("", text, count=1)):
        return None
    if state := _STATE.match(claim):
        return f"{state[1]} {state[2]}"
    if attribute := _ATTRIBUTE.match(claim):
        words = [_SPELLINGS.get(each, each) for each in attribute[2].split() if each != "new"]
        if words and (words[0] in _CHOSEN or words[-1] in _SINGLE_VALUED):
            return " ".join(["the" if attribute[1] in ("the", "our") else "my", *words])
    return None
