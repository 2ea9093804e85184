"""Small random models, made with transformers so that our readers meet files we did not write."""

import io
from pathlib import Path

import sentencepiece
import tokenizers
import torch
import transformers

ROOT = Path(__file__).resolve().parents[1]
DEMO = ROOT / "demo"
PROSE = "\n".join(path.read_text(encoding="utf-8") for path in sorted((DEMO / "corpus").iterdir()))
VOCABULARY = 400


def random_xlnet(seed=0, **settings):
    torch.manual_seed(seed)
    shape = {"d_model": 32, "n_layer": 3, "n_head": 4, "d_inner": 48, "vocab_size": VOCABULARY}
    # Weights far larger than the usual 0.02, so that every term of the attention matters.
    config = transformers.XLNetConfig(**{**shape, "initializer_range": 0.2, **settings})
    model = transformers.XLNetLMHeadModel(config).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(".bias") or "layer_norm" in name:
                parameter.add_(0.1 * torch.randn_like(parameter))
    return model


def write_sentencepiece(folder):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*PROSE.splitlines(), "<a> [b] <c> [d]"]),
        model_writer=proto,
        vocab_size=VOCABULARY,
        character_coverage=1.0,
        control_symbols=["<cls>", "<sep>", "<pad>", "<mask>", "<eod>"],
        user_defined_symbols=["<eop>", ".", "(", ")", '"', "-"],
        minloglevel=2,
        num_threads=1,
    )
    (folder / "spiece.model").write_bytes(proto.getvalue())


def write_wordpiece(folder):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = sorted(set(PROSE.lower() + "<>[]z") - set(" \n"))
    words = list(dict.fromkeys(word for word in PROSE.lower().split() if word.isalpha()))
    pieces = list(dict.fromkeys([*special, *letters, *(f"##{c}" for c in letters), *words]))
    vocabulary = {piece: number for number, piece in enumerate(pieces[:VOCABULARY])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(special)
    tokenizer.enable_truncation(16)  # as published tokenizers have, and we must ignore
    tokenizer.enable_padding(length=16)
    tokenizer.save(str(folder / "tokenizer.json"))


def write_xlnet(folder, write_tokenizer=write_sentencepiece, seed=0, **settings):
    random_xlnet(seed, **settings).save_pretrained(folder)
    write_tokenizer(folder)
    return folder


def write_bert(folder):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=48,
        initializer_range=0.1,
    )
    model = transformers.BertModel(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(".bias"):
                parameter.normal_(std=0.1)
    model.save_pretrained(folder)
    write_wordpiece(folder)
    return folder
