"""SentencePiece and WordPiece behind one interface that gives character offsets."""

import copy
import hashlib
import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from xlnet_retrieval.errors import ModelError
from xlnet_retrieval.model.cache import Arrays, as_array, cached
from xlnet_retrieval.model.distinct_words import KnownWords
from xlnet_retrieval.model.files import digest, file_digest, read_json, reading, using, write_json
from xlnet_retrieval.text import well_formed

SETTINGS = "tokenizer_config.json"
COMMA_RULE = "split_digit_comma"  # our key in SETTINGS
# A model folder or a training run's tokens. Those of ours without the key predate the rule.
_OUR_FILES = ("retrieval.json", "tokens.json")
# The libraries spend hundreds of bytes a token, so a long text goes through them in parts.
_PART_CHARACTERS = 50_000
_LONGEST_PART = 250_000
_LEAST_SPACES = 64  # in a text that gains by looking up the words that came before
# Where a part may end, best first. No token crosses a space; few cross punctuation.
_PART_ENDS = (re.compile(r"[ \n]"), re.compile(r"[\t\r!-/:-@\u3001\u3002\uff0c]"))
# Python counts four control characters as white space that Unicode and transformers do not.
_SPACE = r"[^\S\x1c-\x1f]"


@dataclass(frozen=True)
class Tokens:
    ids: np.ndarray  # (T,) int64
    offsets: np.ndarray  # (T, 2) start and end, in code points

    def __len__(self) -> int:
        return len(self.ids)


class Tokenizer(ABC):
    """Turns text into token ids. A literal `<sep>` or `[SEP]` never becomes a control id."""

    sep_id: int
    cls_id: int
    mask_id: int | None
    document_end_id: int  # <eod>, or the separator in a vocabulary that has none
    vocab_size: int
    fingerprint: str  # of the vocabulary and its clean-up. The comma rule counts apart.
    is_xlnet: bool  # whether the vocabulary is in XLNet's style, for which the comma rule is made
    # XLNet's comma rule: a piece that ends in a digit and a comma, like "1999,", is split.
    splits_digit_comma = False
    known_words: KnownWords | None = None  # if no token depends on what lies past a space

    def with_comma_rule(self, on: bool) -> Self:
        """A copy with the comma rule on or off."""
        other = copy.copy(self)
        other.splits_digit_comma, other.known_words = on, self.known_words and KnownWords()
        return other

    def encode(self, text: str) -> Tokens:
        ids, offsets = [np.empty(0, np.int64)], [np.empty((0, 2), np.int64)]
        for start, part in _parts(well_formed(text)):
            if self.known_words and part.count(" ") >= _LEAST_SPACES:
                part_ids, spans = self.known_words.encode(part, self._encode_part)
            else:
                part_ids, spans = map(np.asarray, self._encode_part(part))
            ids.append(np.array(part_ids, np.int64))
            offsets.append(np.array(spans, np.int64).reshape(-1, 2) + start)
        return Tokens(np.concatenate(ids), np.concatenate(offsets))

    def _encode_part(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        return self._split_commas(*self._encode(text))

    def ids_in_parts(self, text: str) -> Iterator[list[int]]:
        """The ids of `encode`, some thousands at a time, without the cost of offsets."""
        for _, part in _parts(well_formed(text)):
            ids = self._ids(part)
            yield self._split_commas(ids, [(0, 0)] * len(ids))[0]

    def _split_commas(
        self, ids: list[int], spans: list[tuple[int, int]]
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """Apply the comma rule, if it is on."""
        if not self.splits_digit_comma or self._comma_splits.keys().isdisjoint(ids):
            return ids, spans
        new_ids, new_spans = [], []
        for number, (start, end) in zip(ids, spans, strict=True):
            for piece, following in self._comma_splits.get(number, [(number, 0)]):
                stop = max(start, end - following)
                new_ids.append(piece)
                new_spans.append((start, stop))
                start = stop
        return new_ids, new_spans

    @cached_property
    def _comma_splits(self) -> dict[int, list[tuple[int, int]]]:
        """For each id that the comma rule splits: its parts' ids, and the characters after each."""
        pieces = self.pieces()
        id_of = {piece: number for number, piece in enumerate(pieces)}
        splits = {}
        for number, piece in enumerate(pieces):
            if ends_in_digit_comma(piece):
                parts = [pieces[part] for part in self._ids(piece[:-1].strip())]
                if not piece.startswith(" "):  # encoding it alone has made it begin a word
                    parts[0] = parts[0].removeprefix(" ")
                parts = [*filter(None, parts), ","]
                splits[number] = [
                    (id_of.get(part, 0), sum(map(len, parts[at:])))  # 0 is <unk>
                    for at, part in enumerate(parts, 1)
                ]
        return splits

    def _ids(self, text: str) -> list[int]:
        return self._encode(text)[0]

    @abstractmethod
    def _encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]: ...

    @abstractmethod
    def pieces(self) -> list[str]:
        """The text of each id, with a space in front if it begins a word."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...


def ends_in_digit_comma(piece: str) -> bool:
    return piece.endswith(",") and piece[-2:-1].isdigit()


def _parts(text: str) -> Iterator[tuple[int, str]]:
    """Cut a text into (start, part) pairs of bounded length, at white space where it has any."""
    start = 0
    while start < len(text):
        earliest, latest = start + _PART_CHARACTERS, start + _LONGEST_PART
        ends = _PART_ENDS if latest < len(text) else _PART_ENDS[:1]
        cuts = (cut.start() for gap in ends if (cut := gap.search(text, earliest, latest)))
        end = next(cuts, min(latest, len(text)))
        yield start, text[start:end]
        start = end


class JsonTokenizer(Tokenizer):
    """A `tokenizer.json`: a donor's WordPiece, or a unigram model as transformers saves it."""

    FILE = "tokenizer.json"
    _SPECIAL = (
        {"sep": "[SEP]", "cls": "[CLS]", "pad": "[PAD]", "unk": "[UNK]", "mask": "[MASK]"},
        {"sep": "<sep>", "cls": "<cls>", "pad": "<pad>", "unk": "<unk>", "mask": "<mask>"},
        {"sep": "</s>", "cls": "<s>", "pad": "<pad>", "unk": "<unk>", "mask": "<mask>"},
    )

    def __init__(self, content: bytes) -> None:
        self._content = content
        # Parsing and digesting a vocabulary here would take a fifth of a search from the shell.
        key = ("tokenizer", hashlib.sha256(content).hexdigest(), file_digest(Path(__file__)))
        studied = {name: a.tobytes().decode() for name, a in cached(key, self._study).items()}
        self.fingerprint = studied["fingerprint"]
        with using("tokenizers"):
            import tokenizers

            self._backend: Any = tokenizers.Tokenizer.from_str(studied["plain"])
            self._backend.encode_special_tokens = True
            self.vocab_size = self._backend.get_vocab_size()
            find = self._backend.token_to_id
            self._encode("a")  # so that a library without offsets fails here, and is named
        known = [s for s in self._SPECIAL if None not in (find(s["sep"]), find(s["cls"]))]
        if not known:
            raise ValueError("its vocabulary has no separator and class tokens")
        # MPNet's vocabulary has BERT's pair too, but only as plain pieces.
        added = {token.content for token in self._backend.get_added_tokens_decoder().values()}
        known.sort(key=lambda special: special["sep"] not in added)
        self._special = known[0]
        reads_words_alone = (
            isinstance(self._backend.normalizer, tokenizers.normalizers.BertNormalizer)
            and isinstance(self._backend.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer)
            and not any(" " in token for token in added)
        )
        self.known_words = KnownWords() if reads_words_alone else None
        self.is_xlnet = known[0]["sep"] == "<sep>" and studied["type"] == "Unigram"
        self.sep_id, self.cls_id = find(known[0]["sep"]), find(known[0]["cls"])
        self.mask_id = find(known[0]["mask"])
        self.document_end_id = find("<eod>") or self.sep_id

    @cached_property
    def _description(self) -> dict[str, Any]:
        return {**json.loads(self._content), "truncation": None, "padding": None}

    def _study(self) -> Arrays:
        """What loading needs to know of the description, for the cache."""
        rules = ("normalizer", "pre_tokenizer", "model", "added_tokens")
        texts = {
            "plain": json.dumps(self._for_plain_text()),
            "type": str(self._description["model"].get("type")),
            "fingerprint": digest(*map(self._description.get, rules)),
        }
        return {name: as_array(text.encode()) for name, text in texts.items()}

    def _for_plain_text(self) -> dict[str, Any]:
        """The description, with a unigram model's control pieces scored so as never to match."""
        model = self._description["model"]
        if not isinstance(model["vocab"], list):
            return self._description
        control = {t["content"] for t in self._description["added_tokens"] if t["special"]}
        control |= {"<eop>", "<eod>"}  # XLNet's own, which transformers does not mark
        worst = min(score for _, score in model["vocab"]) * 100 - 1000
        vocab = [[piece, worst if piece in control else score] for piece, score in model["vocab"]]
        return {**self._description, "model": {**model, "vocab": vocab}}

    def _encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        # Only the batch form lets go of the GIL.
        (encoding,) = self._backend.encode_batch([text], add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def pieces(self) -> list[str]:
        pieces = [self._backend.id_to_token(number) or "" for number in range(self.vocab_size)]
        if inside := self._description["model"].get("continuing_subword_prefix"):
            return [p.removeprefix(inside) if p.startswith(inside) else f" {p}" for p in pieces]
        # Byte-level vocabularies, such as RoBERTa's, have another mark for a space.
        space = "Ġ" if self._description["model"].get("type") == "BPE" else " "
        return [piece.replace("▁", " ").replace(space, " ") for piece in pieces]

    def save(self, folder: Path) -> None:
        text = json.dumps({**self._description, "post_processor": self._template()})
        (folder / self.FILE).write_text(text, encoding="utf-8")
        names = {f"{role}_token": token for role, token in self._special.items()}
        write_json(
            folder / SETTINGS,
            {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "padding_side": "left",
                "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
                COMMA_RULE: self.splits_digit_comma,
                **names,
            },
        )

    def _template(self) -> dict[str, Any]:
        """XLNet's `A <sep> B <sep> <cls>`, for those who open the folder with transformers."""
        sep, cls = self._special["sep"], self._special["cls"]

        def text(name: str, segment: int) -> list[dict[str, Any]]:
            return [
                {"Sequence": {"id": name, "type_id": segment}},
                {"SpecialToken": {"id": sep, "type_id": segment}},
            ]

        end = [{"SpecialToken": {"id": cls, "type_id": 2}}]
        return {
            "type": "TemplateProcessing",
            "single": text("A", 0) + end,
            "pair": text("A", 0) + text("B", 1) + end,
            "special_tokens": {
                token: {"id": token, "ids": [number], "tokens": [token]}
                for token, number in ((sep, self.sep_id), (cls, self.cls_id))
            },
        }


class SentencePieceTokenizer(Tokenizer):
    """XLNet's `spiece.model`, with XLNet's clean-up of the text."""

    FILE = "spiece.model"
    is_xlnet = True

    def __init__(self, proto: bytes, *, lower_case: bool = False) -> None:
        self._proto, self._lower_case = proto, lower_case
        with using("sentencepiece"):
            import sentencepiece

            self._backend = sentencepiece.SentencePieceProcessor(model_proto=proto)
        self.sep_id, self.cls_id = self.piece_id("<sep>"), self.piece_id("<cls>")
        self.vocab_size = self._backend.vocab_size()
        self.fingerprint = digest(hashlib.sha256(proto).hexdigest(), lower_case)
        # An unknown piece gives the id of <unk>, which is 0.
        self.mask_id = self._backend.piece_to_id("<mask>") or None
        self.document_end_id = self._backend.piece_to_id("<eod>") or self.sep_id
        self._paragraph_end = self._backend.piece_to_id("<eop>")
        with using("sentencepiece", known_input=True):
            self._encode("a")  # older releases give no offsets

    def piece_id(self, piece: str) -> int:
        number: int = self._backend.piece_to_id(piece)
        if self._backend.id_to_piece(number) != piece:
            raise ValueError(f"its vocabulary has no {piece}")
        return number

    def _encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        clean, sources = preprocess(text, self._lower_case)
        encoded = self._backend.encode(clean, out_type="offset_mapping")
        ids, spans = [], []
        for number, (start, end) in zip(encoded["ids"], encoded["offsets"], strict=True):
            while start < end and clean[start] == " ":
                start += 1
            pieces = [(number, start, end)]
            if number == self._paragraph_end and clean[start:end] == "<eop>":
                # A user-defined symbol, so SentencePiece finds it in text. Spell it out.
                letters = enumerate(clean[start:end], start)
                pieces = [(self._backend.piece_to_id(c), at, at + 1) for at, c in letters]
            for piece, first, last in pieces:
                ids.append(piece)
                begin = sources[min(first, len(sources) - 1)][0]
                spans.append((begin, sources[last - 1][1] if last > first else begin))
        return ids, spans

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self._backend.encode(cleaned(text, self._lower_case))
        return super()._ids(text) if self._paragraph_end in ids else ids

    def pieces(self) -> list[str]:
        return [self._backend.id_to_piece(n).replace("▁", " ") for n in range(self.vocab_size)]

    def save(self, folder: Path) -> None:
        (folder / self.FILE).write_bytes(self._proto)
        settings = {"tokenizer_class": "XLNetTokenizer", "do_lower_case": self._lower_case}
        write_json(folder / SETTINGS, settings | {COMMA_RULE: self.splits_digit_comma})


def preprocess(text: str, lower_case: bool = False) -> tuple[str, list[tuple[int, int]]]:
    """XLNet's clean-up of text, and for each character left the span that it came from."""
    characters: list[str] = []
    sources: list[tuple[int, int]] = []
    for match in re.finditer(rf"{_SPACE}+|``|''|.", text):
        found = match.group()
        folded = '"' if found in ("``", "''") else _fold(found[0], lower_case)
        if not folded and sources:  # a combining mark belongs to the letter before it
            sources[-1] = (sources[-1][0], match.end())
        characters.append(folded)
        sources.extend([match.span()] * len(folded))
    return "".join(characters), sources


def cleaned(text: str, lower_case: bool = False) -> str:
    """The text of `preprocess` alone, many times faster. Runs of spaces are left as they are."""
    text = text.replace("``", '"').replace("''", '"')
    changing = r"[^ -@\[-~]" if lower_case else r"[^ -~]"
    return re.sub(changing, lambda match: _fold(match.group(), lower_case), text)


@cache
def _fold(character: str, lower_case: bool) -> str:
    if re.match(_SPACE, character):
        return " "
    parts = unicodedata.normalize("NFKD", character)
    folded = "".join(part for part in parts if not unicodedata.category(part).startswith("M"))
    return folded.lower() if lower_case else folded


def load_tokenizer(folder: Path) -> Tokenizer:
    """Load a folder's tokenizer. The comma rule is as recorded, else on for another's XLNet."""
    settings = read_json(folder / SETTINGS) if (folder / SETTINGS).is_file() else {}
    tokenizer = _read_vocabulary(folder, lower_case=bool(settings.get("do_lower_case")))
    is_ours = any((folder / name).exists() for name in _OUR_FILES)
    return tokenizer.with_comma_rule(
        bool(settings.get(COMMA_RULE, tokenizer.is_xlnet and not is_ours))
    )


def _read_vocabulary(folder: Path, lower_case: bool) -> Tokenizer:
    if (path := folder / SentencePieceTokenizer.FILE).is_file():
        with reading(path):
            return SentencePieceTokenizer(path.read_bytes(), lower_case=lower_case)
    if (path := folder / JsonTokenizer.FILE).is_file():
        with reading(path):
            return JsonTokenizer(path.read_bytes())
    raise ModelError(
        f"{folder} has no tokenizer: neither {SentencePieceTokenizer.FILE} "
        f"nor {JsonTokenizer.FILE} is there"
    )
