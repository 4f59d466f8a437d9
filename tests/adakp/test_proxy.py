import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy as scipy_entropy

import rlworkbench as rw
from rlworkbench.adakp import proxy
from rlworkbench.adakp.hints import show_hints
from rlworkbench.adakp.proxy import Cache, Proxy, bucket_entropy, tail_bound
from rlworkbench.core.records import Sampling
from rlworkbench.policy.model import Reference
from rlworkbench.policy.sampler import TransformersSampler
from rlworkbench.policy.scoring import entropy
from rlworkbench.recipe import Recipe
from rlworkbench.tasks import generated, market

BASKETS = market.baskets(hard=True)[1][:6]


class Counting(TransformersSampler):
    """Counts the prompts of each call, and can be interrupted."""

    def __init__(self, policy, allowed=math.inf):
        super().__init__(policy)
        self.calls, self.allowed = [], allowed

    def sample_with_top(self, prompts, *rest):
        if len(self.calls) >= self.allowed:
            raise KeyboardInterrupt
        self.calls.append(len(prompts))
        return super().sample_with_top(prompts, *rest)


def scores(policy, problems=BASKETS, seed=0, path=None, sampler=None, **settings):
    proxy = Proxy(sampler or Counting(policy), Recipe(**settings), cache=Cache(path))
    return [scored.scores for scored in proxy.score(problems, seed)]


def test_the_worked_example():
    logprobs = torch.tensor([0.5, 0.3, 0.15, 0.05]).log()
    assert bucket_entropy(logprobs[:2]).item() == pytest.approx(1.0297, abs=1e-4)
    assert entropy(logprobs).item() == pytest.approx(1.1421, abs=1e-4)
    assert tail_bound(logprobs[:2], 4).item() == pytest.approx(0.2 * math.log(2))


@given(st.lists(st.floats(-30, 30) | st.just(-math.inf), max_size=60), st.data())
def test_the_exact_entropy_lies_within_the_bound(logits, data):
    logprobs = torch.tensor([0.0, *logits], dtype=torch.float64).log_softmax(-1)
    top = logprobs.topk(data.draw(st.integers(1, len(logprobs)))).values
    exact, low = scipy_entropy(logprobs.exp().numpy()), bucket_entropy(top).item()
    assert entropy(logprobs).item() == pytest.approx(exact, abs=1e-9)
    assert low - 1e-9 <= exact <= low + tail_bound(top, len(logprobs)).item() + 1e-9


def test_an_even_tail_reaches_the_bound():
    logprobs = torch.tensor([0.6, *[0.05] * 8], dtype=torch.float64).log()
    reached = bucket_entropy(logprobs[:1]) + tail_bound(logprobs[:1], 9)
    assert reached.item() == pytest.approx(entropy(logprobs).item())


def check_against_a_plain_forward_pass(policy, problems, tokens, device="cpu"):
    prompts = [
        policy.chat.encode(show_hints(p, p.knowledge_points[:n])) for p in problems for n in (0, 1)
    ]
    size, widest = policy.config.vocab_size, 0
    drawn = TransformersSampler(policy).sample_with_top(prompts, Sampling(tokens), 0, 20)
    for prompt, response in zip(prompts, drawn, strict=True):
        with torch.no_grad():
            ids = torch.tensor([prompt + response.ids[:-1]], device=device)
            logits = policy.model(ids).logits[0, len(prompt) - 1 :].cpu().double()
        exact = torch.distributions.Categorical(logits=logits).entropy()
        assert torch.allclose(response.entropy.double(), exact, atol=1e-3)
        for kept in (1, 5, 20):
            top = response.top[:, :kept].double()
            low, bound = bucket_entropy(top), tail_bound(top, size)
            assert ((low - 1e-3 <= exact) & (exact <= low + bound + 1e-3)).all()
            widest = max(widest, (exact - low).max())
    assert widest > 0.5  # so the bound had something to cover


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_bound_holds_on_the_pocket_model(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no cuda device")
    policy = rw.load_policy(device=device, dtype="float32")
    check_against_a_plain_forward_pass(policy, BASKETS, 50, device)


@pytest.mark.slow
def test_the_bound_holds_on_smollm2(smollm):
    policy = rw.load_policy(smollm, device="cpu")
    check_against_a_plain_forward_pass(policy, generated.word_problems(2), 50)


def test_a_response_is_the_sample_of_the_same_seed(policy):
    sampler, prompts = TransformersSampler(policy, 4), [*map(policy.chat.encode, BASKETS)] * 2
    drawn = sampler.sample_with_top(prompts, Sampling(7), 3, 10**6)
    assert [g.ids for g in drawn] == [
        r.response_ids for r in sampler.sample(prompts, Sampling(7), 3)
    ]
    assert drawn[0].top.shape == (7, policy.config.vocab_size)


def test_needed_hints_score_highest_and_the_exact_score_is_in_range(policy):
    exact, rough = scores(policy, proxy_top=None), scores(policy, proxy_top=3)
    for problem, found, bounded in zip(BASKETS, exact, rough, strict=True):
        best = sorted(found, key=lambda hint: -found[hint].score)[:3]
        assert {market.hint_role(hint, problem.prompt) for hint in best} == {"needed"}
        for hint, score in found.items():
            assert score.low == score.score == score.high
            assert bounded[hint].low < score.score < bounded[hint].high


def test_no_hints_one_hint_duplicates_and_a_hint_that_does_not_fit(policy):
    lists = [(), ("fig $3",), ("fig $3", " fig  $3", "", "ink $5"), ("fig $3", "é" * 5000)]
    problems = [replace(market.basket("fig"), knowledge_points=hints) for hints in lists]
    found = [list(some) for some in scores(policy, problems)]
    assert found == [[], ["fig $3"], ["fig $3", "ink $5"], ["fig $3"]]
    with pytest.raises(rw.UserError, match="101 hints"):
        scores(policy, [replace(problems[0], knowledge_points=tuple(map(str, range(101))))])


def test_pairs_are_batched_and_problems_are_read_only_as_needed(policy):
    sampler, endless = Counting(policy), iter(lambda: BASKETS[0], None)
    next(Proxy(sampler, Recipe(proxy_tokens=1), Cache(None)).score(endless, 0))
    assert len(sampler.calls) == 1 and 512 <= sampler.calls[0] < 520


def test_an_interrupted_pass_goes_on_where_it_stopped(policy, tmp_path, monkeypatch):
    monkeypatch.setattr(proxy, "_BATCH", 12)
    whole, first, second = Counting(policy), Counting(policy, 2), Counting(policy)
    expected = scores(policy, sampler=whole)
    with pytest.raises(KeyboardInterrupt):
        scores(policy, path=tmp_path / "cache", sampler=first)
    assert scores(policy, path=tmp_path / "cache", sampler=second) == expected
    assert second.calls and first.calls + second.calls == whole.calls


def test_the_cache_tells_models_and_settings_apart(policy, tmp_path):
    def recomputed(policy, **options):
        sampler = Counting(policy)
        scores(
            policy, **{"problems": BASKETS[:1]} | options, path=tmp_path / "cache", sampler=sampler
        )
        return bool(sampler.calls)

    assert recomputed(policy) and not recomputed(policy.copy())
    for change in ({"seed": 1}, {"proxy_top": 5}, {"proxy_tokens": 9}, {"problems": BASKETS[1:2]}):
        assert recomputed(policy, **change)
    assert recomputed(replace(policy, chat=replace(policy.chat, instruction="Go.")))
    with torch.no_grad():
        policy.model.get_output_embeddings().weight[-1, -1] += 0.5
    assert recomputed(policy)


def test_an_adapter_counts_in_the_checksum_only_while_it_is_on():
    policy = rw.load_policy(lora_rank=2, device="cpu")

    def both():
        with Reference(policy).active() as frozen:
            off = frozen.checksum()
        return off, policy.checksum()

    before = both()
    with torch.no_grad():
        next(iter(policy.trainable().values())).add_(0.1)
    assert [a == b for a, b in zip(before, both(), strict=True)] == [True, False]


def test_a_damaged_cache_costs_only_time(policy, tmp_path, caplog):
    (tmp_path / "cache").write_text("not a database" * 100)
    assert scores(policy, path=tmp_path / "cache") == scores(policy)
    assert "safe to delete" in caplog.text
