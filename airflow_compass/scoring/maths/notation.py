"""Rewrites plain text, Unicode and the many dialects of LaTeX as one plain LaTeX."""

import re
import unicodedata

_SIGNS = {
    "−": "-",
    "–": "-",
    "×": r"\cdot ",
    "·": r"\cdot ",
    "⋅": r"\cdot ",
    "∗": r"\cdot ",
    "÷": "/",
    "⁄": "/",
    "∕": "/",
    "±": r"\pm ",
    "∓": r"\mp ",
    "≈": r"\approx ",
    "⩽": "≤",
    "⩾": "≥",
    "∞": r"\infty ",
    "∪": r"\cup ",
    "∈": r"\in ",
    "∅": r"\emptyset ",
    "ℝ": r"\mathbb{R}",
    "π": r"\pi ",
    "α": r"\alpha ",
    "β": r"\beta ",
    "θ": r"\theta ",
    "λ": r"\lambda ",
    "ω": r"\omega ",
    "⌊": r"\lfloor ",
    "⌋": r"\rfloor ",
    "⌈": r"\lceil ",
    "⌉": r"\rceil ",
    "⟨": "(",
    "⟩": ")",
    "º": "°",
    "、": ",",
    "或": " or ",
    "和": " and ",
}
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁺⁻ⁿˣ]+")
_SUBSCRIPTS = re.compile("[₀-₉ₙ]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_TEXT = re.compile(r"\\(?:text(?:normal|bf|it|rm|sf)?|math(?:rm|it|sf)|mbox|operatorname) ?\{([^{}]*)\}")
_FUNCTIONS = "(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|ln|log|exp"
_GREEK = "alpha|beta|gamma|delta|epsilon|theta|lambda|mu|rho|sigma|tau|phi|omega"
_NOT_IN_A_WORD = r"(?<![\\A-Za-z])"
# In order. Each of the comparison signs becomes a single character, which is easy to split at.
_SPELLINGS = {
    r"`|^\*+|\*+$": "",
    r"^<([^<>]+,[^<>]+)>$": r"(\1)",
    r"\\[dtc]frac": r"\\frac",
    r"\\[dt]binom": r"\\binom",
    r"(?<=\d),\\! ?(?=\d{3})|(?<=\d)\{,\} ?(?=\d{3}(?!\d))": "",
    r"(?<=\d)\{,\}(?=\d)": ".",
    r"\\(?:left|right|[bB]igg?[lr]?)(?![a-z])\.?|\\(?:displaystyle|mathbf|boldsymbol|boxed|rm)(?![a-z])|\\!": "",
    r"(?<!\\)\\[()\[\]]|\\?\$|[€£¥₹]": "",
    r"(?<!\\)\\[,;: ]|\\q?quad|~": " ",
    r"\s+": " ",
    r"\\langle": "(",
    r"\\rangle": ")",
    r"\\lbrace": r"\\{",
    r"\\rbrace": r"\\}",
    r"\\le(?:q|qslant)?(?![a-z])|<=": "≤",
    r"\\ge(?:q|qslant)?(?![a-z])|>=": "≥",
    r"\\neq?(?![a-z])|(?<= )!=": "≠",
    r"\\lt(?![a-z])": "<",
    r"\\gt(?![a-z])": ">",
    r"\\lor(?![a-z])|\\vee": " or ",
    r"\\land(?![a-z])|\\wedge": " and ",
    r"\\varnothing|\\\{ ?\\\}": r"\\emptyset",
    r"\^ ?\{ ?\\circ ?\}|\^ ?\\circ|\\degree": "°",
    r"\\%| ?\b(?:percent|per cent)\b": "%",
    r"\+/-": r"\\pm ",
    r"(?<=[\w)}]) ?\*\* ?(?=[-\w({\\])": "^",
    r"\\times(?![a-z])|\*|(?<=\d) x (?=\d)|(?<=\d)x(?=10\^)": r"\\cdot ",
    r"(?<=[)\]]) ?[Uu] ?(?=[(\[])": r"\\cup ",
    r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?)0*(\d+)\b(?!_)": r"\1\\cdot 10^{\2\3}",
    r"(?<![\d.,])(\d{1,3})((?: \d{3})+)(?![\d/])": lambda number: number[0].replace(" ", ""),
    r"(?<![\d.])\.(?=\d)": "0.",
    r"(?<=\d)\.(?=[/)])": "",
    rf"{_NOT_IN_A_WORD}[Pp]i(?![A-Za-z])": r"\\pi ",
    rf"{_NOT_IN_A_WORD}({_GREEK})(?![A-Za-z])": r"\\\1 ",
    r" to the power (?:of )?": "^",
    r"(?<=\d) over (?=\d)": "/",
    rf"{_NOT_IN_A_WORD}(?i:infinity|infty|inf|oo)\b": r"\\infty ",
    r"\b(?:negative|minus) ": "-",
    r"\+ ?(?=\\infty)(?<![\w)}]\+)": "",
    rf"{_NOT_IN_A_WORD}log(\d+)(?=\()": r"\\log_{\1}",
    rf"{_NOT_IN_A_WORD}({_FUNCTIONS})(?= ?[(\d_^|\\{{]| ?[a-z]\b(?<!secs))": r"\\\1 ",
    r"(?<![\\A-Za-z])(?:sqrt|(?:the )?square root of|root(?= ?[\d(]))|√": r"\\sqrt",
    r"\bcbrt|∛": r"\\sqrt[3]",
}
# What follows these in round brackets is their argument, for which LaTeX wants braces.
_TAKES_BRACES = re.compile(r"(\\sqrt(?:\[\d+\])?|\^|(?<![\\A-Za-z])abs) ?\(")
_BARE_ARGUMENTS = {
    r"(\\sqrt(?:\[\d+\])?) ?(\d+(?:\.\d+)?|[A-Za-z]|\\pi)": r"\1{\2}",
    r"\^ ?(-?\d+(?:\.\d+)?|-[a-z])": r"^{\1}",
    r"\\frac ?(\d|[a-z]|\\pi) ?(\d|[a-z]|\\pi)": r"\\frac{\1}{\2}",
    r"\\frac ?(\d|[a-z]|\\pi) ?\{": r"\\frac{\1}{",
    r"(\\frac ?\{(?:[^{}]|\{[^{}]*\})*\}) ?(\d|[a-z])": r"\1{\2}",
    r"\\log ?_ ?(\d+|[a-z])": r"\\log_{\1}",
}
_MIXED_NUMBER = re.compile(
    r"(?<![\w.^_/}])(\d+)(?:(?: and)? ?\\frac\{(\d+)\}\{(\d+)\}|(?: and)? (\d+) ?/ ?(\d+)(?!\d|\.\d))"
)
_FRACTION_AS_FACTOR = re.compile(r"(?<![\w.^_/}])(\d+)/(\d+)(?= (?:[A-Za-z]|\\pi|\\sqrt))")
_REPEATING_DECIMAL = re.compile(r"(\d+)\.(\d*)\\(?:overline|bar) ?\{(\d+)\}")


def to_latex(text: str) -> str:
    """Return the text as LaTeX without spacing, sizing or fonts. Words, such as units, stay as bare words."""
    text = _SUPERSCRIPTS.sub(r"^{\g<0>}", text)
    text = _SUBSCRIPTS.sub(r"_{\g<0>}", text)
    text = _VULGAR_FRACTION.sub(_as_fraction, text)
    signs = str.maketrans(_SIGNS)
    # Once before, for the signs that NFKC would spoil, and once after, for those that it makes.
    text = unicodedata.normalize("NFKC", text.translate(signs)).translate(signs)
    text = _TEXT.sub(r" \1 ", _TEXT.sub(r" \1 ", text))
    for pattern, replacement in _SPELLINGS.items():
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    text = _brace_arguments(text)
    for pattern, replacement in _BARE_ARGUMENTS.items():
        text = re.sub(pattern, replacement, text)
    text = _MIXED_NUMBER.sub(r"(\1+\\frac{\2\4}{\3\5})", " ".join(text.split()))
    text = _FRACTION_AS_FACTOR.sub(r"\\frac{\1}{\2}", text)
    return _REPEATING_DECIMAL.sub(_repeating_as_fraction, text).removesuffix(".").strip()


def _as_fraction(sign: re.Match[str]) -> str:
    numerator, denominator = unicodedata.normalize("NFKC", sign[0]).split("⁄")
    return rf"\frac{{{numerator}}}{{{denominator}}}"


def _repeating_as_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    numerator = int(whole + fixed + period) - int(whole + fixed)
    return rf"\frac{{{numerator}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"


def _brace_arguments(text: str) -> str:
    """Turn sqrt(...), ^(...) and abs(...) into LaTeX, however deeply they are nested."""
    while opening := _TAKES_BRACES.search(text):
        depth = 0
        for end in range(opening.end() - 1, len(text)):
            depth += {"(": 1, ")": -1}.get(text[end], 0)
            if depth == 0:
                break
        else:
            return text
        argument = text[opening.end() : end]
        rewritten = f"|{argument}|" if opening[1] == "abs" else f"{opening[1]}{{{argument}}}"
        text = text[: opening.start()] + rewritten + text[end + 1 :]
    return text
