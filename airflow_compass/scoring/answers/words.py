"""Splitting text into words, also where it is written without spaces."""

import re
import string
import unicodedata

_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
UNSPACED = f"{_HAN}\u3040-\u30ff\u0e00-\u0e7f"
_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
_SQUAD_PUNCTUATION = str.maketrans("", "", string.punctuation + "，。、；：？！（）《》〈〉「」『』【】…·～«»¿¡।؟،")
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def split_words(text: str) -> list[str]:
    """Split at white space. Each Chinese, Japanese or Thai character counts as a word."""
    return _WORD.findall(text)


def normal_words(text: str) -> list[str]:
    """Split into words as SQuAD does: in lower case, and without punctuation or articles."""
    return split_words(_ARTICLE.sub(" ", text.lower().translate(_SQUAD_PUNCTUATION)))


def stem(word: str) -> str:
    """Return the start of a word, which its other forms mostly share."""
    return word[:5].removesuffix("s")


def is_chinese(text: str) -> bool:
    """Whether over half of the characters are Chinese."""
    return len(re.findall(f"[{_HAN}]", text)) > len(text) / 2


def without_punctuation(text: str) -> str:
    """Remove what Unicode counts as punctuation, in any script."""
    return "".join(character for character in text if not unicodedata.category(character).startswith("P"))
