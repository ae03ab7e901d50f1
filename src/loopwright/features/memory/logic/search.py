"""BM25 over entries, Skills, knowledge files and past runs."""

import math
import re
import unicodedata
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from loopwright.domain.common.text import unix_lines

PASSAGE_LIMIT = 1500

_K1, _B = 1.5, 0.75
_FUNCTION_WORDS = """
    a an the this that these those all any both each few more most other own same some such no nor not only
    i me my myself we our ours ourselves you your yours yourself yourselves he him his himself she her hers
    herself it its itself they them their theirs themselves what which who whom when where why how here there
    am is are was were be been being have has had having do does did doing can will should
    and but or so if as than because until while then once again further just now too very
    about above after against at before below between by down during for from in into of off on out over
    through to under up with
    d ll m re s t ve aren couldn didn doesn don hadn hasn haven isn mustn needn shouldn wasn weren won wouldn
"""
_STOP_WORDS = frozenset(_FUNCTION_WORDS.split())
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_INDIC = "\u0900-\u0963\u0966-\u0dff"  # Their vowel signs are not letters to `re`, but are part of a word.
_WORD = re.compile(rf"[{_UNSPACED}]+|[{_INDIC}]+|[^\W_{_UNSPACED}{_INDIC}]+")
_CAMEL_CASE = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ed|es|e|(?<!s)s)$")


class Document(NamedTuple):
    id: str
    source: str
    text: str


def terms(text: str) -> list[str]:
    return [term for word in _WORD.findall(unicodedata.normalize("NFKC", text)) for term in _terms_of(word)]


def rank(query: str, documents: list[Document], limit: int) -> list[Document]:
    """Return the matching documents, best first."""
    found = scores(query, [document.text for document in documents])
    best = sorted((n for n, score in enumerate(found) if score > 0), key=lambda n: -found[n])
    return [documents[n] for n in best[: max(limit, 0)]]


def scores(query: str, texts: list[str]) -> list[float]:
    """Score each text as Lucene does. A library for this would bring in numpy."""
    corpus = [Counter(terms(text)) for text in texts]
    lengths, found = [counts.total() for counts in corpus], [0.0] * len(texts)
    total = sum(lengths)
    for term in sorted(set(terms(query))):
        holders = [n for n, counts in enumerate(corpus) if term in counts]
        rarity = math.log(1 + (len(texts) - len(holders) + 0.5) / (len(holders) + 0.5))
        for n in holders:
            damping = _K1 * (1 - _B + _B * lengths[n] * len(texts) / total)
            found[n] += rarity * corpus[n][term] / (corpus[n][term] + damping)
    return found


def passages(source: str, text: str) -> list[Document]:
    """Cut at headings, then between paragraphs, lines or words. An id is `source:line`."""
    found: list[Document] = []
    line = 1
    for section in re.split(r"(?m)^(?=#{1,6} )", unix_lines(text)):
        start = 0
        while start < len(section):
            end = _cut(section, start)
            piece = section[start:end]
            if piece.strip():
                first = line + piece[: len(piece) - len(piece.lstrip())].count("\n")
                within = f"+{start}" if start and section[start - 1] != "\n" else ""
                found.append(Document(f"{source}:{first}{within}", source, piece.strip()))
            line, start = line + piece.count("\n"), end
    return found


def _cut(text: str, start: int) -> int:
    end = start + PASSAGE_LIMIT
    if end < len(text):
        for gap in ("\n\n", "\n- ", "\n", " "):
            if (at := text.rfind(gap, start + PASSAGE_LIMIT // 3, end)) >= 0:
                return at + 1
    return end


@lru_cache(maxsize=2**16)
def _terms_of(word: str) -> tuple[str, ...]:
    if re.match(f"[{_UNSPACED}]", word):
        return tuple(word[n : n + 2] for n in range(max(len(word) - 1, 1)))
    # Keep the whole word too, so that "github" finds "GitHub".
    parts = dict.fromkeys(part.casefold() for part in (word, *_CAMEL_CASE.split(word)))
    return tuple(_stem(part) for part in parts if part not in _STOP_WORDS)


def _stem(word: str) -> str:
    """Stem just enough for "retries" to find "retry", and "debugging" to find "debug"."""
    word = _ENDING.sub("", re.sub(r"(?<=[a-z]{2})ie[sd]$", "y", word))
    return re.sub(r"(?<=[a-z]{2})([a-z])\1$", r"\1", word)
