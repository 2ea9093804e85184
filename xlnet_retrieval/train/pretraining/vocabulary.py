"""Training a SentencePiece unigram model with XLNet's special symbols."""

import io
import re
from collections.abc import Sequence

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from xlnet_retrieval.errors import ConfigError, InputError
from xlnet_retrieval.model.files import first_line
from xlnet_retrieval.model.tokenizer import SentencePieceTokenizer, cleaned, ends_in_digit_comma

# In this order they get the ids of the published models, 3 to 16.
_CONTROL = ["<cls>", "<sep>", "<pad>", "<mask>", "<eod>"]
_WHOLE = ["<eop>", ".", "(", ")", '"', "-", "–", "£", "€"]
_SCORE_GRID = 32
_NEVER_CHOSEN = -1000.0  # a score


def train_tokenizer(texts: Sequence[str], size: int) -> SentencePieceTokenizer:
    """Train a tokenizer of exactly `size` pieces, or say what size the text allows."""
    written = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=map(cleaned, texts),
            model_writer=written,
            model_type="unigram",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.99995,
            control_symbols=_CONTROL,
            user_defined_symbols=_WHOLE,
            max_sentence_length=1 << 16,
            num_threads=1,  # the pieces depend on the number of threads
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if counts := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise ConfigError(
                f"vocab_size is {size}, but the corpus's characters alone need {counts[1]} pieces. "
                "Use several times that."
            ) from None
        if "unknown field name" in str(error):  # an option that this SentencePiece lacks
            raise
        raise InputError(f"no tokenizer can be trained on this text: {first_line(error)}") from None

    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    if (found := len(model.pieces)) < size:
        raise InputError(
            f"the corpus is too small for a vocabulary of {size:,} pieces: the "
            f"{sum(map(len, texts)):,} characters taken from it yield {found:,}. "
            f"Set vocab_size={found} or less, or add text (tokenizer_sample caps what is taken)."
        )
    # "0" + "00" and "00" + "0" tie. SentencePiece adds scores in float32 and transformers in
    # float64, so rounding would settle ties differently. On this grid both add exactly.
    for piece in model.pieces:
        piece.score = round(piece.score * _SCORE_GRID) / _SCORE_GRID
        # The comma rule would split it, but transformers lacks that rule and must give our ids.
        if ends_in_digit_comma(piece.piece):
            piece.score = _NEVER_CHOSEN
    return SentencePieceTokenizer(model.SerializeToString()).with_comma_rule(True)
