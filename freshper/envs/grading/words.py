"""The words that may stand around a value: a lead-in before it, and a unit after it."""

import re

# English has few words for grammar, doubt and amounts, so they can be listed. None names a thing to count.
_RESERVED = """
    an the this that these those his hers its ours yours theirs it he she we they us you me my who what which
    is was are were be has have does do did can may might must could would should will seems appears looks
    and or nor but if unless else than then as so thus yes also too versus vs
    of to in on at by for from with without up down off out over under above below between beyond around
    about near within past before after plus minus times less more fewer most least max min maximum minimum
    upwards downwards onwards backwards towards afterwards thereabouts tops besides sans
    no not never none nothing nobody neither either any some many few several other others another except
    maybe perhaps sometimes always almost approx circa ish odd guess guesses wrong false incorrect unsure
    negative opposite inverse reciprocal twice thrice double triple quadruple factorial root roots power
    powers square cube mod modulo base sqrt log ln exp sin cos tan abs pi tau infinity point percent permille
    zero one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty sixty
    seventy eighty ninety hundred thousand dozen score gross grand lakh crore myriad mil mn bn kilo mega giga
    half halves third quarter fourth fifth sixth seventh eighth ninth tenth eleventh twelfth hundredth
    thousandth
"""
RESERVED = frozenset(_RESERVED.split())
_DERIVED = re.compile(r".{3,}(?:ed|ly|ish|ible|able|fold|teen(?:th)?s?|tieths?)|.*illion(?:th)?s?")

# Each unit's spellings, without their plurals. The first is the one that is compared.
_SPELLINGS = """
    % percent pct; ° degree deg; rad radian; $ dollar usd; € euro; £; ¥ yen; cent; unit;
    mm millimeter millimetre; cm centimeter centimetre; dm decimeter; m meter metre; km kilometer kilometre;
    inch inches in; ft foot feet; yd yard; mi mile; mph; kph; acre; hectare;
    mg milligram; g gram; kg kilogram; lb pound; oz ounce; ton;
    ml mL milliliter millilitre; L liter litre; gal gallon;
    ms millisecond; s sec second; min minute; h hr hour; day; week; month; yr year;
    N newton; J joule; kJ; W watt; kW; kWh; V volt; Hz hertz; Pa; kPa; mol mole; eV; cal calorie; kcal;
    MB; GB; times; points; squares; cubes;
    person people; child children; man men; woman women; teeth; mice; geese; sheep; fish; deer
"""
_UNITS = {spelling: unit.split()[0] for unit in _SPELLINGS.split(";") for spelling in unit.split()}
_UNIT = re.compile(
    r"(?:(?P<power>square|sq\.?|cubic) )?(?P<name>[%°$€£¥]|[A-Za-z]+(?: [a-z]+)??)"
    r"(?: ?\^ ?\{?(?P<exponent>[23])\}?)?"
)
_RATE = re.compile(r" ?/ ?| (?:per|an?|each|every) ")
_AFTERTHOUGHT = re.compile(r" (?:in (?:total|all)|total|altogether|left|remaining|each|old|long|wide|tall)$")

_SUBJECT = (
    "the|my|our|its|his|her|their|it|that|this|there|he|she|they|we|final|correct|total|answers?|result|"
    "solutions?|value|number|sum|product|amount|cost|price|profit|area|perimeter|volume|length|width|height|"
    "radius|distance|speed|time|probability|measure|angle|of|(?-i:[a-z]|(?!NOT?)[A-Z]{1,3})"
)
_LEAD_IN = re.compile(
    r"(?:(?:so|thus|hence|therefore|finally)\b,? ?)?"
    rf"(?:(?:(?:{_SUBJECT}) )*(?:is equal to|is|are|was|were|equals|will be|get)\b:? ?"
    rf"|(?:(?:{_SUBJECT}) ?\b){{0,4}}(?<=[a-z]{{3}}) ?[:=] ?|= ?"
    r"|(?:(?P<name>[a-z]+) )?(?:has|have|had|makes|earns|needs|pays|spends|buys|costs|takes) )?"
    r"(?:exactly |a total of )?",
    re.IGNORECASE,
)


def without_lead_in(text: str) -> str:
    """`The answer is 8` and `Ada has 8` say 8. Words that are not known to say so stay."""
    lead_in = _LEAD_IN.match(text)
    assert lead_in  # Every part is optional.
    name = (lead_in["name"] or "it").lower()
    return text[lead_in.end() :] if re.fullmatch(_SUBJECT, name) or not _is_reserved(name) else text


def split_unit(text: str) -> tuple[str, str]:
    """The value and its unit, in the unit's one spelling. The unit is empty unless all of it is known."""
    currency = ""
    if priced := re.fullmatch(r"((?:\w ?= ?)?-?) ?([$€£¥]) ?(.*)", text):
        text, currency = priced[1] + priced[3], priced[2]
    text = _AFTERTHOUGHT.sub("", text)
    for start in re.finditer(r"(?:(?<=[\d})])|(?<=pi)(?![a-z])) ?(?=[%°$€£¥/A-Za-z])", text):
        value, rest = text[: start.start()], text[start.end() :]
        if not start[0] and re.match(r"[A-Za-z]\b", rest):  # 2m is a product, and 2 m a length.
            continue
        if currency and _RATE.match(" " + rest):
            rest = f"{currency} {rest}"
        units = [_unit(part, single=value == "1") for part in _RATE.split(rest)]
        if all(units) and units[0].startswith(currency):
            return value, "/".join(units)
    return text, currency


def same_unit(one: str, other: str) -> bool:
    """Either may be left out, and so may the rate of a price."""
    short, long = sorted((one, other), key=len)
    return short in ("", long) or (short in "$€£¥" and long.startswith(f"{short}/"))


def _unit(text: str, single: bool) -> str:
    """A listed unit, or a noun that counts things: a plural, or after 1 any word that is not reserved."""
    if (portion := re.fullmatch("(.+) of ([a-z]+)", text)) and not _is_reserved(portion[2]):  # cups of flour
        return _unit(portion[1], single)
    if scale := re.fullmatch(r"(?:°|degrees) ?([CF])(?:elsius|ahrenheit)?", text):
        return f"°{scale[1]}"
    if not (unit := _UNIT.fullmatch(text.replace("per cent", "percent"))):
        return ""
    name, exponent = unit["name"], unit["exponent"] or {"s": "2", "c": "3"}.get((unit["power"] or " ")[0])
    word = name.lower() if len(name) > 2 else name
    stem = word.removesuffix("s") if len(word) > 2 else word
    if known := _UNITS.get(word) or _UNITS.get(stem):
        return f"{known}^{exponent}" if exponent else known
    counts = len(word) > 3 and (single or re.search("[^siu]s$", word))
    return stem if counts and not exponent and not any(map(_is_reserved, word.split())) else ""


def _is_reserved(word: str) -> bool:
    forms = {word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)}
    return len(word) < 2 or bool(forms & RESERVED or _DERIVED.fullmatch(word))
