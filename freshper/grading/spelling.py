"""Brings an answer to one spelling: its notation, the words that lead into it, and its unit."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache


def _first_spellings(table: str) -> dict[str, str]:
    """Map every spelling in a table such as "m meter; s second" to the first of its group."""
    groups = [group.split() for group in table.split(";")]
    return {spelling: group[0] for group in groups for spelling in group}


def _greek_command(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).split()[-1].lower()
    return "\\" + name.replace("lamda", "lambda") + " "


# Each sign, and then its other spellings.
_SIGNS = r"""
    · \cdot \times × ⋅; / \div ÷ ⁄; - − –; ± \pm; ≤ \le \leq \leqslant <=; ≥ \ge \geq \geqslant >=;
    ≠ \ne \neq !=; < \lt; > \gt; ∈ \in; ∪ \cup; ∞ \infty; ∠ \angle; ( \langle; ) \rangle; % \%; ° \degree;
    | \vert \lvert \rvert; ⌊ \lfloor; ⌋ \rfloor; ⌈ \lceil; ⌉ \rceil; \{\} \emptyset \varnothing ∅;
    \frac \dfrac \tfrac \cfrac; \binom \dbinom \tbinom
"""  # noqa: RUF001
_SIGN_FOR = _first_spellings(_SIGNS)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_REWRITES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    # Unicode's powers, fractions and Greek letters become LaTeX.
    ("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺]+", lambda power: "^{" + power[0].translate(_SUPERSCRIPTS) + "}"),
    ("[¼-¾⅐-⅞]", lambda fraction: " " + unicodedata.normalize("NFKC", fraction[0])),
    ("[α-ω]", _greek_command),
    # Sizes go, and so does the m of m\angle ABC.
    (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![A-Za-z])|\bm\s*(?=\\angle)", ""),
    # Each sign gets one spelling.
    (r"\\[A-Za-z]+|\\%|[<>!]=|[^ -~]", lambda sign: _SIGN_FOR.get(sign[0], sign[0])),
    (r"\^\s*(?:\\circ|\{\s*\\circ\s*\})", "°"),
    ("√", r" \\sqrt "),
    # Fonts go.
    (r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox|operatorname)\s*\{([^{}]*)\}", r" \1 "),
    # LaTeX's thousands separators go, as in 1{,}200.
    (r"(?<=\d)(?:\{,\}|,\\!\s*|\\,)(?=\d{3}(?!\d))", ""),
    # Its spaces and delimiters become a space, but the \\ of a matrix stays.
    (r"(\\\\)|\\[ ,;:!()\[\]]|\\q?quad(?![a-z])|(?<=\d)~|~(?=\s*[A-Za-z])", r"\1 "),
    # 1 200 becomes 1200.
    (r"(?<![\w.^])[1-9]\d{0,2}(?:\s+\d{3})+(?![\d/^])", lambda number: "".join(number[0].split())),
    # 61_{7} becomes 61_7, 2**3 becomes 2^3, and 2 x 10^3 becomes 2*10^3.
    (r"(?<=\d)_\s*\{\s*(\d+)\s*\}", r"_\1"),
    (r"\*\*", "^"),
    (r"(?<=\d)\s*x\s*(?=10\s*\^)", "*"),
]

# English has few words for grammar, doubt and amounts, so they can be listed. None names a thing to count.
_GRAMMAR_WORDS = """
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
NUMBER_WORDS = """
    zero one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty sixty
    seventy eighty ninety hundred thousand grand lakh crore mn bn half halves third fourth fifth sixth
    seventh eighth ninth tenth eleventh twelfth hundredth thousandth gross myriad mil mega giga
""".split()  # noqa: SIM905
_RESERVED = frozenset(_GRAMMAR_WORDS.split() + NUMBER_WORDS)
_RESERVED_ENDING = re.compile(r".{3,}(?:ed|ly|ish|ible|able|fold|teen(?:th)?s?|tieths?)|.*illion(?:th)?s?")
_COUNTABLE_AFTER_ALL = {"times", "points", "squares", "cubes", "roots", "logs"}

# Each unit's spellings, without their plurals. The first is the one that is compared.
_UNIT_SPELLINGS = """
    % percent pct; ° degree deg 度; rad radian; $ dollar usd; € euro; £; ¥ yen yuan 元; rupee; cent; unit 个;
    mm millimeter millimetre 毫米; cm centimeter centimetre 厘米; dm decimeter 分米; m meter metre 米; acre;
    km kilometer kilometre 千米 公里; inch inches in; ft foot feet; yd yard; mi mile; mph; kph; hectare;
    mg milligram; g gram 克; kg kilogram kilo 千克; lb pound; oz ounce; ton 吨; tonne; tsp teaspoon; quart;
    ml mL milliliter millilitre 毫升; L liter litre 升; gal gallon; cup; tbsp tablespoon; MB; GB; byte; pint;
    ms millisecond; s sec second 秒; min minute 分钟; h hr hour 小时; day 天; week; month; yr year 年; ohm;
    N newton; J joule; kJ; W watt; kW; kWh; V volt; Hz hertz; Pa; kPa; mol mole; eV; cal calorie; kcal
"""
_UNITS = _first_spellings(_UNIT_SPELLINGS)
_UNIT = re.compile(
    r"""(?: (?P<square>square\ |sq\.?\ |平方) | (?P<cubic>cubic\ |立方) )?
        (?P<name> [%°$€£¥] | [^\W\d]+(?:\ [a-z]+)?? )   # a sign, or one or two words
        (?: \ ?\^\ ?\{?(?P<exponent>[23])\}? )?
    """,
    re.VERBOSE,
)
_UNIT_START = re.compile(r"(?:(?<=[\d})])|(?<=pi)(?![a-z])) ?(?=[%°$€£¥/]|[^\W\d_])")  # just after a value
_PRICE = re.compile(r"(?P<before>(?:\w ?= ?)?-?) ?(?P<currency>[$€£¥]) ?(?P<amount>.*)")  # x = -$5
_PER = re.compile(r" ?/ ?| (?:per|an?|each|every) ")
_FILLER = re.compile(r" (?:in (?:total|all)|total|altogether|left|remaining|each|old|long|wide|tall)$")

_SUBJECT = (
    "the|my|our|its|his|her|their|it|that|this|there|he|she|they|we|final|correct|total|answers?|result|"
    "solutions?|value|number|sum|product|amount|cost|price|profit|area|perimeter|volume|length|width|height|"
    "radius|distance|speed|time|probability|measure|angle|option|choice|of|(?-i:[a-z]|(?!NOT?)[A-Z]{1,3})"
)
_LEAD_IN = re.compile(
    r"(?:(?:so|thus|hence|therefore|finally)\b,? ?)?"
    rf"(?:(?:(?:{_SUBJECT}) )*(?:is equal to|is|are|was|were|equals|will be|get)\b:? ?"  # "the area is"
    rf"|(?:(?:{_SUBJECT}) ?\b){{0,4}}(?<=[a-z]{{3}}) ?[:=] ?|= ?"  # "final answer:"
    r"|(?:(?P<name>[a-z]+) )?(?:has|have|had|makes|earns|needs|pays|spends|buys|costs|takes) )?"  # "Ada has"
    r"(?:exactly |a total of )?",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)  # A reference comes again with every reply.
def normalise_notation(text: str) -> str:
    """Remove what only serves the look: fonts, spacing, maths delimiters and a closing full stop."""
    text = re.sub(r"(?<![\w)}])\*\*(\S.*?)\*\*(?![\w(])", r" \1 ", text)  # Markdown's bold
    if len(re.findall(r"(?<!\\)\$", text)) % 2 == 0:  # An odd one is a dollar sign.
        text = re.sub(r"(?<!\\)\$", " ", text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    text = " ".join(text.replace(r"\$", "$").split())
    return re.sub(r"(?<!\.)\.$", "", text).strip()


def text_tokens(text: str) -> list[str]:
    """Split a normalised text for comparing it as text. Words lose their case, but variables keep it."""
    text = re.sub(r"^\((\w)\)$", r"\1", text)  # (B) is B.
    tokens = re.findall(r"\\[A-Za-z]+|[^\W\d_]+|[\d.,]*\d|\S", text)
    shortest = 1 if len(tokens) == 1 else 2
    return [token.casefold() if token.isalpha() and len(token) >= shortest else token for token in tokens]


def without_lead_in(text: str) -> str:
    """Return the `8` of `The answer is 8` or `Ada has 8`. Other words stay, as in `Nobody has 8`."""
    lead_in = _LEAD_IN.match(text)
    assert lead_in  # Every part of the pattern is optional.
    name = (lead_in["name"] or "it").lower()
    if _is_reserved(name) and not re.fullmatch(_SUBJECT, name):
        return text
    return text[lead_in.end() :]


@lru_cache(maxsize=4096)
def countable_nouns(question: str, reference: str) -> frozenset[str]:
    """Return the stems of the words that may follow a number as what it counts."""
    words = re.findall(r"(?<![\\\w])[^\W\d]{3,}", question.lower())
    # Of the reference, only plurals and a word in brackets count.
    words += re.findall(r"\b[a-z]{2,}[^siu\W]s\b|(?<= \()[a-z]{4,}(?=\))", reference.lower())
    return frozenset(_stem(word) for word in words if not (_is_reserved(word) or is_product(word)))


def split_unit(text: str, nouns: frozenset[str]) -> tuple[str, str]:
    """Return the value and the one spelling of its unit, which is empty unless all of it is known."""
    currency = ""
    price = _PRICE.fullmatch(text)
    if price:
        currency = price["currency"]
        text = price["before"] + price["amount"]
    text = _FILLER.sub("", text)
    text = re.sub(r"(?<=[\d}]) \(([^\d()]{2,})\)$", r" \1", text)  # 3 (cats) is 3 cats.
    for gap in _UNIT_START.finditer(text):
        value, rest = text[: gap.start()], text[gap.end() :]
        if not gap[0] and re.match(r"[A-Za-z]\b", rest):  # 2m is a product, and 2 m a length.
            continue
        if currency and _PER.match(" " + rest):  # $5 per day is 5 $/day.
            rest = f"{currency} {rest}"
        units = [_unit(part, nouns) for part in _PER.split(rest)]
        if all(units) and units[0].startswith(currency):
            return value, "/".join(units)
    return text, currency


def _unit(text: str, nouns: frozenset[str]) -> str:
    """Return the one spelling of a listed unit or of one of the `nouns`, or nothing for any other text."""
    portion = re.fullmatch("(?P<unit>.+) of (?P<stuff>[a-z]+)", text)  # cups of flour
    if portion and not _is_reserved(portion["stuff"]):
        return _unit(portion["unit"], nouns)
    temperature = re.fullmatch(r"(?:°|degrees) ?([CF])(?:elsius|ahrenheit)?", text)
    if temperature:
        return f"°{temperature[1]}"
    unit = _UNIT.fullmatch(text.replace("per cent", "percent"))
    if not unit:
        return ""

    exponent = unit["exponent"]
    if not exponent and (unit["square"] or unit["cubic"]):
        exponent = "2" if unit["square"] else "3"
    name = singular = unit["name"]
    if len(name) > 2:  # A short symbol keeps its case and its s, as in mL and ms.
        name = name.lower()
        singular = name.removesuffix("s")
    listed = _UNITS.get(name) or _UNITS.get(singular)
    if listed:
        return f"{listed}^{exponent}" if exponent else listed
    stems = ["" if _is_reserved(word) else _stem(word) for word in name.split()]
    return " ".join(stems) if nouns.issuperset(stems) and not exponent else ""


def is_product(letters: str) -> bool:
    """Return whether letters side by side can hardly be a word, and so are variables, as in `abc`."""
    if len(letters) > 3 or letters.lower() in _RESERVED:
        return False
    return len(letters) == 2 or list(letters) == sorted(letters) or not re.search("[aeiou]", letters)


def _stem(word: str) -> str:
    return re.sub("(?<=..)(?:ie|y|e)?s?$", "", word)


def _is_reserved(word: str) -> bool:
    """Return whether a word could change or hedge a value, and so can be no unit."""
    if len(word) < 2 or _RESERVED_ENDING.fullmatch(word):
        return True
    forms = {word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)}
    return word not in _COUNTABLE_AFTER_ALL and not forms.isdisjoint(_RESERVED)
