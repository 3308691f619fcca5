"""What search knows about English that a stemmer does not."""

_FUNCTION_WORDS = """
a an the this that these those some any each every all both either neither another other such no not nor
i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers herself
it its itself they them their theirs themselves what which who whom whose when where why how
am is are was were be been being have has had having do does did doing done
will would shall should can cannot could may might must
about above after against along among around as at before below between by down during for from in into of off on onto
out over since through to toward towards under until up upon with within without
and but or so if than then because while though although whether
again also ever here there just very too only own same more most much many
"""
STOP_WORDS = frozenset(_FUNCTION_WORDS.split())

# Forms that are as often another word, such as "left", "rose" and "bit", are not here.
_IRREGULAR = """
arise arose arisen, awake awoke awoken, beat beaten, become became, begin began begun, bend bent, bite bitten,
bleed bled, blow blew blown, break broke broken, breed bred, bring brought, build built, burn burnt, buy bought,
catch caught, choose chose chosen, come came, creep crept, deal dealt, dig dug, draw drew drawn, dream dreamt,
drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen, feed fed, feel felt, fight fought, find found,
flee fled, fly flew flown, forbid forbade forbidden, forget forgot forgotten, forgive forgave forgiven,
freeze froze frozen, get got gotten, give gave given, go went gone goes, grow grew grown, hang hung, hear heard,
hide hid hidden, hold held, keep kept, kneel knelt, know knew known, lay laid, lead led, leap leapt, learn learnt,
lend lent, lose lost, make made, mean meant, meet met, mistake mistook mistaken, overcome overcame, pay paid,
rebuild rebuilt, rewrite rewrote rewritten, ride rode ridden, ring rang rung, rise risen, run ran, say said,
see saw seen, seek sought, sell sold, send sent, sew sewn, shake shook shaken, shine shone, shoot shot, show shown,
shrink shrank shrunk, sing sang sung, sink sank sunk, sit sat, sleep slept, slide slid, speak spoke spoken, speed sped,
spend spent, spill spilt, spin spun, stand stood, steal stole stolen, stick stuck, sting stung, strike struck,
swear swore sworn, sweep swept, swim swam swum, swing swung, take took taken, teach taught, tear tore torn, tell told,
think thought, throw threw thrown, undergo underwent undergone, understand understood, wake woke woken, wear wore worn,
weave wove woven, weep wept, win won, withdraw withdrew withdrawn, write wrote written,
child children, person people, man men, woman women, foot feet, tooth teeth, mouse mice, goose geese, wife wives,
knife knives, wolf wolves, shelf shelves, half halves, calf calves, loaf loaves, thief thieves, scarf scarves,
index indices, matrix matrices, criterion criteria, analysis analyses, crisis crises, thesis theses
"""
BASE_FORMS = {form: forms[0] for forms in map(str.split, _IRREGULAR.split(",")) for form in forms[1:]}

MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
