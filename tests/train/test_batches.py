from collections import Counter

import numpy as np
import pytest
import torch
from tiny_models import PROSE, write_wordpiece
from tiny_runs import SMALL, examples, prose_ids, tokenizer

from xlnet_retrieval.model.tokenizer import load_tokenizer
from xlnet_retrieval.train.pretraining.settings import PretrainSettings
from xlnet_retrieval.train.pretraining.streams import split
from xlnet_retrieval.train.pretraining.targets import SENTENCE, Boundaries, span_targets
from xlnet_retrieval.train.pretraining.token_cache import TokenCache

SEP, CLS = 4, 3


def as_text(ids):
    return " " + " ".join(map(str, np.asarray(ids))) + " "


def rows_of(data, steps):
    for step in range(steps):
        batch = data.batch(step, range(data.settings.batch_size))
        yield from map(type(batch)._make, zip(*batch, strict=True))


def test_each_row_reads_on_where_it_stopped_and_half_read_the_same_text_backwards():
    ids, data = prose_ids()[:320], examples(prose_ids()[:320])

    read = torch.cat([data.batch(step, range(4)).ids[:, :16] for step in range(20)], dim=1)

    assert read[0].tolist() == ids.tolist()
    assert read[1].tolist() == np.roll(ids, -160).tolist()
    assert torch.equal(read[2:, :160], read[:2, :160].flip(1))
    assert data.batch(0, range(4)).backward.tolist() == [False, False, True, True]
    assert not examples(bidirectional=False).batch(0, range(4)).backward.any()


def test_rows_are_two_segments_and_b_follows_a_half_of_the_time():
    forwards, follows = as_text(np.tile(prose_ids(), 2)), []
    for row in rows_of(examples(), 100):
        first, last = (row.ids == SEP).nonzero()[:, 0].tolist()
        text = torch.cat([row.ids[:first], row.ids[first + 1 : last]])

        assert row.ids[last:].tolist() == [SEP, CLS]
        assert 16 < first < last - 1
        assert row.segments.tolist() == [0] * (first + 1) + [1] * (last - first) + [2]
        if row.follows or last - first > 5:  # a shorter B can follow by chance
            assert (as_text(text.flip(0) if row.backward else text) in forwards) == row.follows
        follows.append(bool(row.follows))

    assert np.mean(follows) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("one_in", [2, 6, 7])
@pytest.mark.parametrize("spans", [True, False])
def test_one_token_in_k_is_predicted_and_never_a_separator(one_in, spans):
    for row in rows_of(examples(predict_one_in=one_in, spans=spans), 10):
        assert len(row.targets.unique()) == len(row.targets) == 32 // one_in
        assert torch.equal(row.ids[row.targets], row.labels)
        assert not {SEP, CLS} & set(row.labels.tolist())


def test_the_paper_s_shape_has_43_and_42_targets():
    batch = examples(sequence_length=512, reuse_length=256).batch(0, range(4))

    assert (batch.targets < 256).sum(dim=1).tolist() == [43] * 4
    assert batch.targets.shape == (4, 85)


@pytest.mark.parametrize(("spans", "least", "most"), [(True, 0, 0.02), (False, 0.5, 1)])
def test_spans_cover_whole_words_in_both_directions(spans, least, most):
    pieces, broken, targets = tokenizer().pieces(), 0, 0
    for row in rows_of(examples(sequence_length=128, reuse_length=64, spans=spans), 20):
        chosen = torch.zeros(128, dtype=torch.bool).index_fill(0, row.targets, True)[:64]
        ids, chosen = (part.flip(0) if row.backward else part for part in (row.ids[:64], chosen))
        inside = torch.tensor([pieces[number][0].isalnum() for number in ids[1:]])
        broken += int((inside & (chosen[1:] != chosen[:-1])).sum())
        targets += int(chosen.sum())

    assert least <= broken / targets <= most


def test_a_span_of_n_words_has_a_chance_of_about_1_in_n_and_can_lie_anywhere():
    rng, lengths, places = np.random.default_rng(0), Counter(), np.zeros(600)
    for _ in range(300):
        chosen = span_targets(rng, np.ones(601), np.ones(600, bool), 100, 6)
        lengths.update(map(len, np.split(chosen, np.flatnonzero(np.diff(chosen) > 1) + 1)))
        places[chosen] += 1 / 300

    shares = [lengths[n] / lengths.total() for n in range(1, 6)]
    assert shares == pytest.approx([60 / 137 / n for n in range(1, 6)], abs=0.04)
    assert places.reshape(20, 30).mean(axis=1) == pytest.approx(1 / 6, abs=0.03)


def test_the_mask_is_the_paper_s():
    data, first_is_leftmost = examples(predict_one_in=3), []
    for step in range(20):
        batch = data.batch(step, range(4))
        for sees, ids, targets in zip(~batch.blocked(), batch.ids, batch.targets, strict=True):
            ranked = ((ids == SEP) | (ids == CLS)).index_fill(0, targets, True)
            assert sees[16:, :16].all()
            assert not sees[:16, 16:].any()
            for part in (slice(0, 16), slice(16, 32)):
                within, special = sees[part, part], ranked[part]
                among = within[special][:, special]
                assert (within | torch.eye(16, dtype=torch.bool))[:, ~special].all()
                assert not within[~special][:, special].any()
                assert sorted(among.sum(dim=1).tolist()) == list(range(len(among)))
                first_is_leftmost.append(not among[0].any())

    assert 0.05 < np.mean(first_is_leftmost) < 0.35


def test_with_a_permutation_size_blocks_come_in_sequence():
    for row in rows_of(examples(permutation_size=4, predict_one_in=2), 5):
        blocks = row.targets[row.order[row.targets].argsort()] // 4
        assert blocks.tolist() == sorted(blocks.tolist())


def test_denoising_masks_eight_targets_in_ten_and_keeps_one():
    batch = examples(objective="denoising", batch_size=200).batch(0, range(200))
    shown = batch.ids.gather(1, batch.targets)

    assert (shown == tokenizer().mask_id).float().mean() == pytest.approx(0.8, abs=0.04)
    assert (shown == batch.labels).float().mean() == pytest.approx(0.1, abs=0.03)


def test_a_row_depends_on_the_seed_and_not_on_its_neighbours():
    whole, alone = examples().batch(3, range(4)), examples().batch(3, [2])

    assert all(torch.equal(one[0], four[2]) for one, four in zip(alone, whole, strict=True))
    assert not torch.equal(examples(seed=1).batch(3, range(4)).targets, whole.targets)


@pytest.mark.parametrize("tokens", [400, 5_003, 100_000])
def test_held_out_tokens_are_never_trained_on(tokens):
    settings = PretrainSettings(**SMALL | {"held_out_tokens": 1000})
    training, held_out = split(np.arange(tokens), settings)
    trained, held = (set(s.read(-len(s), 3 * len(s)).tolist()) for s in (training, held_out))

    assert not trained & held
    assert 96 <= len(held) <= 1000
    assert len(trained | held) >= tokens - 32


def test_word_pieces_have_word_and_sentence_boundaries_too(tmp_path):
    write_wordpiece(tmp_path)
    text, words = "the zzz. the ferry", load_tokenizer(tmp_path)
    tokens = words.encode(text)

    gaps = Boundaries(words).between(tokens.ids)

    assert tokens.offsets[1:, 0][gaps > 0].tolist() == [4, 7, 9, 13]
    assert tokens.offsets[1:, 0][gaps == SENTENCE].tolist() == [9]


def test_the_cache_maps_its_tokens_and_knows_when_it_is_stale_or_cut_short(tmp_path):
    cache, texts = TokenCache(tmp_path), [PROSE * 3, "put <eop> or <sep> here"]
    cache.write({"corpus": "a"}, texts, tokenizer())

    assert cache.ids().tolist() == [n for t in texts for n in (*tokenizer().encode(t).ids, 7)]
    assert isinstance(cache.ids().base, np.memmap)
    assert cache.holds({"corpus": "a"})
    assert not cache.holds({"corpus": "b"})
    (tmp_path / "tokens.bin").write_bytes(b"\0\0")
    assert not cache.holds({"corpus": "a"})
