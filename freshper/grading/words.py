"""The words that may stand around a value: a lead-in before it, and a unit after it."""

import re
from functools import lru_cache

# English has few words for grammar, doubt and amounts, so they can be listed. None names a thing to count.
_RESERVED = """
    an the this that these those his hers its ours yours theirs it he she we they us you me my who what which
    is was are were be has have does do did can may might must could would should will seems appears looks
    and or nor but if unless else than then as so thus yes also too versus vs
    of to in on at by for from with without up down off out over under above below between beyond around
    about near within past before after plus minus times less more fewer most least max min maximum minimum
    upwards downwards onwards backwards towards afterwards thereabouts tops besides sans score
    no not never none nothing nobody neither either any some many few several other others another except
    maybe perhaps sometimes always almost approx circa ish odd guess guesses wrong false incorrect unsure
    negative opposite inverse reciprocal twice thrice double triple quadruple factorial root roots power
    powers square cube mod modulo base sqrt log ln exp sin cos tan abs pi tau infinity point percent permille
"""
AMOUNTS = """
    zero one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty sixty
    seventy eighty ninety hundred thousand grand lakh crore mn bn half halves third fourth fifth sixth
    seventh eighth ninth tenth eleventh twelfth hundredth thousandth gross myriad mil mega giga
""".split()  # noqa: SIM905
RESERVED = frozenset(_RESERVED.split() + AMOUNTS)
_DERIVED = re.compile(r".{3,}(?:ed|ly|ish|ible|able|fold|teen(?:th)?s?|tieths?)|.*illion(?:th)?s?")

# Each unit's spellings, without their plurals. The first is the one that is compared.
_SPELLINGS = """
    % percent pct; ° degree deg 度; rad radian; $ dollar usd; € euro; £; ¥ yen yuan 元; rupee; cent; unit 个;
    mm millimeter millimetre 毫米; cm centimeter centimetre 厘米; dm decimeter 分米; m meter metre 米; acre;
    km kilometer kilometre 千米 公里; inch inches in; ft foot feet; yd yard; mi mile; mph; kph; hectare;
    mg milligram; g gram 克; kg kilogram kilo 千克; lb pound; oz ounce; ton 吨; tonne; tsp teaspoon; quart;
    ml mL milliliter millilitre 毫升; L liter litre 升; gal gallon; cup; tbsp tablespoon; MB; GB; byte; pint;
    ms millisecond; s sec second 秒; min minute 分钟; h hr hour 小时; day 天; week; month; yr year 年; ohm;
    N newton; J joule; kJ; W watt; kW; kWh; V volt; Hz hertz; Pa; kPa; mol mole; eV; cal calorie; kcal
"""
_UNITS = {spelling: unit.split()[0] for unit in _SPELLINGS.split(";") for spelling in unit.split()}
_UNIT = re.compile(
    r"(?:(?P<square>square |sq\.? |平方)|(?P<cubic>cubic |立方))?(?P<name>[%°$€£¥]|[^\W\d]+(?: [a-z]+)??)"
    r"(?: ?\^ ?\{?(?P<exponent>[23])\}?)?"
)
_RATE = re.compile(r" ?/ ?| (?:per|an?|each|every) ")
_AFTERTHOUGHT = re.compile(r" (?:in (?:total|all)|total|altogether|left|remaining|each|old|long|wide|tall)$")

_SUBJECT = (
    "the|my|our|its|his|her|their|it|that|this|there|he|she|they|we|final|correct|total|answers?|result|"
    "solutions?|value|number|sum|product|amount|cost|price|profit|area|perimeter|volume|length|width|height|"
    "radius|distance|speed|time|probability|measure|angle|option|choice|of|(?-i:[a-z]|(?!NOT?)[A-Z]{1,3})"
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


@lru_cache(maxsize=4096)
def nouns(question: str, reference: str) -> frozenset[str]:
    """The words that may follow a number as what it counts: the question's, and the reference's plurals."""
    words = re.findall(r"(?<![\\\w])[^\W\d]{3,}", question.lower())
    words += re.findall(r"\b[a-z]{2,}[^siu\W]s\b|(?<= \()[a-z]{4,}(?=\))", reference.lower())
    return frozenset(_stem(word) for word in words if not (_is_reserved(word) or is_product(word)))


def split_unit(text: str, counted: frozenset[str]) -> tuple[str, str]:
    """The value and its unit, in the unit's one spelling. The unit is empty unless all of it is known."""
    currency = ""
    if priced := re.fullmatch(r"((?:\w ?= ?)?-?) ?([$€£¥]) ?(.*)", text):
        text, currency = priced[1] + priced[3], priced[2]
    text = re.sub(r"(?<=[\d}]) \(([^\d()]{2,})\)$", r" \1", _AFTERTHOUGHT.sub("", text))  # 3 (cats)
    for start in re.finditer(r"(?:(?<=[\d})])|(?<=pi)(?![a-z])) ?(?=[%°$€£¥/]|[^\W\d_])", text):
        value, rest = text[: start.start()], text[start.end() :]
        if not start[0] and re.match(r"[A-Za-z]\b", rest):  # 2m is a product, and 2 m a length.
            continue
        if currency and _RATE.match(" " + rest):
            rest = f"{currency} {rest}"
        units = [_unit(part, counted) for part in _RATE.split(rest)]
        if all(units) and units[0].startswith(currency):
            return value, "/".join(units)
    return text, currency


def _unit(text: str, counted: frozenset[str]) -> str:
    """A listed unit, or one of the `counted` nouns."""
    if (portion := re.fullmatch("(.+) of ([a-z]+)", text)) and not _is_reserved(portion[2]):  # cups of flour
        return _unit(portion[1], counted)
    if scale := re.fullmatch(r"(?:°|degrees) ?([CF])(?:elsius|ahrenheit)?", text):
        return f"°{scale[1]}"
    if not (unit := _UNIT.fullmatch(text.replace("per cent", "percent"))):
        return ""
    name, exponent = unit["name"], unit["exponent"] or (unit["square"] and "2") or (unit["cubic"] and "3")
    word = name.lower() if len(name) > 2 else name
    stem = word.removesuffix("s") if len(word) > 2 else word
    if known := _UNITS.get(word) or _UNITS.get(stem):
        return f"{known}^{exponent}" if exponent else known
    stems = ["" if _is_reserved(part) else _stem(part) for part in word.split()]
    return " ".join(stems) if counted.issuperset(stems) and not exponent else ""


def is_product(letters: str) -> bool:
    """Letters side by side are a product only where they can hardly be a word."""
    unwordly = len(letters) == 2 or list(letters) == sorted(letters) or not re.search("[aeiou]", letters)
    return len(letters) <= 3 and unwordly and letters.lower() not in RESERVED


def _stem(word: str) -> str:
    return re.sub("(?<=..)(?:ie|y|e)?s?$", "", word)


def _is_reserved(word: str) -> bool:
    forms = {word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)}
    is_listed = bool(forms & RESERVED) and not re.fullmatch("times|points|squares|cubes|roots|logs", word)
    return len(word) < 2 or is_listed or bool(_DERIVED.fullmatch(word))
