"""Tells what a person typed from what they pasted or quoted, by its shape where possible."""

import re

from agentloop.text import Verbose

_LONGEST_TYPED = 3000
_LONGEST_REMARK = 400
_MOST_TYPED_COMMANDS = 8
_SHORTEST_PASTE_IN_A_LINE = 30
_SHORTEST_DOCUMENT = 140
_LONGEST_NAME = 40

_FENCE = Verbose(r"(?s) (?P<mark> ``` | ~~~ | \"{3} ) (?P<language> [\w+-]* \n )? (?P<body> .*? ) (?: (?P=mark) | \Z )")
_SHELLS = ("", "sh", "bash", "shell", "zsh", "console")
_COMMAND = Verbose(
    r"""(?: \$[ ] )? (?: [A-Z_]+=\S+[ ] )*
    (?! (?: import | from | def | class | return | const | let | var | always | never | remember | we | i ) \b )
    [a-z./~][\w./~-]* (?: [ ] (?! = ) [^(){};\#]* (?<! \w[.:] ) )?"""
)
_MACHINE_LINE = Verbose(
    r"""(?m) ^ (?:
        [ ]{0,3} > | \[ [\d/., ]{0,12} \d\d?:\d\d                               # quotation, chat export
      | (?P<speaker> \w{2,12} ) :[ ] .* \n (?: .* \n )? (?P=speaker) :[ ]       # dialogue, prefixed output
      | \[? \d{4}-\d\d-\d\d [ T] \d\d:\d\d
      | (?: npm[ ] )? \[? (?: INFO | WARN\w* | ERR\w* | DEBUG | FATAL | FAIL\w* ) \b
      | (?: error | warning | hint | fatal | remote | panic ) (?: \[\w+\] | [ ]\w*\d )? :
      | \S{1,80} \.\w{1,4} [:(]\d+[:,]
      | \W? (?i: (?: tool | search | command | function )[ _](?: result | output | response )
            | stdout | stderr ) s? [:\]>]
      | \$[ ] .* \n (?! \$[ ] ) (?: [A-Z]{2} | .* [:/\d] ) | HTTP/\d | [d-] (?: [r-][w-][x-] ){3} [ ]
      | .* [^\s.!?] (?: [ ]{2} | \t ) \s*+ \S++ (?: [ ]{2} | \t ) | \s{0,40} \|.*\|[ ]?$      # columns
      | Traceback[ ]\( | \s{1,8} (?: File[ ]" | at[ ]\S+[(:] ) | [\w.]{0,60} (?: Error | Exception ) :
      | diff[ ]--git | @@[ ] | \+\+\+[ ] | commit[ ][0-9a-f]{7} | \+ .* \n [-+] | -\w .* \n \+
      | \s{0,40} (?: // | /\* | \*/ | \#! | <!-- | </?[a-zA-Z][\w-]*[ >] | \{ | \} | \[[{"] | "[\w -]{1,40}":[ ] )
      | import[ ][\w.]+$ | from[ ][\w.]+[ ]import[ ] | \#include | SELECT[ ] | CREATE[ ]TABLE | .* (?: \); | \{ ) $
      | \s{0,40} (?: (?: def | class | func | fn | function )[ ]\w+[(:] | (?: const | let | var )[ ]\w+[ ]= )
      | [\w.-]{1,40} : [ ]? \n [ ]{2,8} [\w.-]{1,40} : | [ ]{2,16} (?: [a-z_][\w.-]{0,40} :[ ] | return\b )
      | \[[\w.-]+\] \n [\w.-]+[ ]?= | [A-Z][A-Z_]{2,40}=\S*$ | [a-z_][\w.-]{0,40}[ ]=[ ]\S+$
    ) .*"""
)
_DOCUMENT_START = Verbose(
    r"""(?m) ^ (?:
        \#{1,6}[ ]\S | .{1,80} \n ={3,} $ | -{3,} (?: [ ]?(?: Forwarded | Original ) | $ ) | [A-Z][A-Z &]{10,60} \n
      | (?: From | Subject | Fwd | FW ) :[ ] | On[ ].{5,80}[ ]wrote: | Dear[ ].{1,40}[,:] | Hi[ ]\w+,\n\n
      | (?: Section | Article | Chapter | Clause | SECTION | § )[ ]?\d | \d+\.\d+\.?[ ][A-Z] | Copyright[ ] | ©
      | [A-Z]{4,20}\.(?: md | rst | txt ) :? $ | (?: Abstract | Terms | Notice | Disclaimer | Excerpt | README ) [:\n]
      | This[ ](?: library | package | repository | document | agreement | policy | guide | module | handbook )[ ]
      | The[ ](?: \w+[ ] ){1,2} shall[ ]
      | (?: All[ ] )? (?: Employees | Visitors | Guests | Residents | Tenants )[ ](?: must | shall | may )[ ]
    )"""
)
_INTRODUCTION = Verbose(
    r"""\b (?:
        summari[sz]e | tl;?dr | proofread | translate | rewrite | reword | rephrase | past(?:ed?|ing) | copied
      | thoughts | forward(?:ed|ing) | excerpt | transcript | says | wrote | reads | sent[ ](?: me | us | this )
      | (?: review | check | fix | edit | shorten | explain | read | improve | make | tidy | polish | does | got | found
          | look[ ]at | (?: think | make )[ ](?: of | about ) )[ ]this
      | (?: here'?s | here[ ]is | this[ ]is | from | below[ ]is )[ ](?: the | an? | our | my | their )[ ]
            (?: \S+[ ] ){0,2}
            (?: readme | docs? | document | e-?mail | article | handbook | manual | contract | lease | letter | guide
              | file | page | wiki | minutes | syllabus | terms | draft | newsletter | memo | output | log | website )
      | resum[ei] | résume | tradu\w{2,5} | übersetze | zusammen | переведи
    ) \b (?: [^:.\n]{0,60}? (?: :\s | \.?\n\n | \?\s (?= [^?]{50} ) ) | \.[ ] (?<= this\.[ ] ) (?= [^?]{60} ) )
    | \b (?: this | these | the[ ]following | below ) \b [^.:\n]{0,40} \? \n\n
    | (?: 总结 | 翻译 | 要約 | 翻訳 ) [^:\uff1a\n]{0,20} [:\uff1a]"""
)
_STANDING_TASK = Verbose(r"\b (?: when(?:ever)? | always | never | from[ ]now[ ]on | if[ ]i ) \b")
_REMARK = Verbose(
    r"""(?! \w+: ) (?: [a-z] | (?: Anyway | BTW | Btw | By[ ]the[ ]way | Also | Oh | Separately | FYI | OK | Ok ) \b
    | (?: Please[ ] )? (?i: remember[ ](?: that[ ] )? (?: i | my ) \b ) | I[ ]prefer[ ] | Let's[ ]use[ ]
    | (?: From[ ]now[ ]on | Going[ ]forward ) .* \b (?: me | my | I | answers? | repl(?:y|ies) | summaries ) \b )"""
)
_QUOTATION = Verbose(
    r""" "[^"]*" | “[^“”]*” | „[^„“]*“ | «[^«»]*» | 「[^「」]*」 | ' (?<!\w') \w (?: [^'\n] | '(?=\w) ){1,400}+ ' """
)
_FIRST_PERSON = Verbose(r"(?i) \b (?: i | im | ive | me | my | let'?s | pls | btw | thanks | ok | okay ) \b")
_BREAK_IN_PROSE = Verbose(r"[.!?] [ ] [A-Z] | \n \S")


def without_pastes(text: str) -> str:
    if len(text) > _LONGEST_TYPED:
        text = _edges(text)
    text = _FENCE.re.sub(lambda fence: fence[0] if _is_typed(fence) else "\n\n", text)
    if (start := _document_start(text)) is not None:
        text = f"{text[:start]}\n\n{_closing_remark(text[start:])}"
    if lines := list(_MACHINE_LINE.re.finditer(text)):
        # Output runs on to the next blank line, unless the person speaks up before it.
        rest, gap, later = text[lines[-1].end() :].partition("\n\n")
        last = rest.rpartition("\n")[2]
        text = f"{text[: lines[0].start()]}{last if _REMARK.re.match(last) else ''}{gap}{later}"
    return _QUOTATION.re.sub(lambda quoted: quoted[0] if len(quoted[0]) <= _LONGEST_NAME else "…", text)


def reads_as_a_document(text: str) -> bool:
    """Several sentences or lines in which the writer never appears. Too uncertain a sign to drop them by."""
    is_long = len(text) >= _SHORTEST_DOCUMENT or text.count("\n") > 2
    return is_long and len(_BREAK_IN_PROSE.re.findall(text)) > 1 and not _FIRST_PERSON.re.search(text)


def _edges(text: str) -> str:
    """Nobody types this much, apart from a remark before it or after it."""
    head = text[:_LONGEST_REMARK]
    first = head.partition("\n")[0] if "\n" in head else ""
    return f"{first}\n\n{_closing_remark(text)}"


def _is_typed(fence: re.Match[str]) -> bool:
    lines = fence["body"].strip().splitlines()
    return (
        fence["mark"] == "```"
        and (fence["language"] or "").strip() in _SHELLS
        and len(lines) <= _MOST_TYPED_COMMANDS
        and all(_COMMAND.re.fullmatch(line.strip()) for line in lines)
    )


def _document_start(text: str) -> int | None:
    """Prose has no mark at its end, so it is taken to run from here to the end of the message."""
    starts = [heading.start()] if (heading := _DOCUMENT_START.re.search(text)) else []
    if any(mark in text for mark in (":", "\n\n", "? ", "this.", "\uff1a")):
        lowered = text.lower()
        introduction = _INTRODUCTION.re.search(lowered)
        if introduction and len(text) - introduction.end() >= _SHORTEST_PASTE_IN_A_LINE:
            its_sentence = re.split(r"[.!?\n]", lowered[: introduction.start()])[-1]
            starts += [] if _STANDING_TASK.re.search(its_sentence) else [introduction.end()]
    return min(starts, default=None)


def _closing_remark(paste: str) -> str:
    _, gap, last = paste.strip().rpartition("\n\n")
    return last if gap and len(last) <= _LONGEST_REMARK and "\n" not in last and _REMARK.re.match(last) else ""
