import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from rlworkbench import Problem, pocket
from rlworkbench.core.records import Sampling
from rlworkbench.policy.sampler import TransformersSampler
from rlworkbench.tasks import market
from rlworkbench.tasks.hints import compose_prompt
from rlworkbench_instructor.pretraining.probes import probe
from rlworkbench_instructor.pretraining.tokenizer import build_tokenizer

TOKENIZER = AutoTokenizer.from_pretrained(pocket.FOLDER)


def test_the_released_checkpoint_never_changes():
    weights = (pocket.FOLDER / "model.safetensors").read_bytes()
    assert hashlib.sha256(weights).hexdigest()[:16] == "f68d39e386d90e18"
    assert build_tokenizer().get_vocab() == TOKENIZER.get_vocab()


@given(st.text())
def test_any_text_encodes(text):
    assert TOKENIZER.decode(TOKENIZER.encode(text)) == text


def test_it_reads_prices_and_knows_only_the_staples(policy):
    found = probe(policy.model, TOKENIZER, cases=60, seed=1)
    assert min(found["hint"], found["demonstration"], found["feedback"]) >= 0.95
    assert found["staple"] == pytest.approx(0.7, abs=0.05)
    assert found["rare"] == pytest.approx(1 / 9, abs=0.02)


CONTEXTS = {
    "hints": lambda p: compose_prompt(p.prompt, p.knowledge_points, "Put the total in a box."),
    "demonstration": lambda p: (
        f"{p.prompt}\nA classmate's correct work:\n\n{p.solution}\n\nYour turn!"
    ),
    "feedback": lambda p: (
        f"{p.prompt}\nThe grader says of your last try:\n"
        + "\n".join(market.price_tag(*line[:2]) for line in market.true_lines(p))
        + "\n\nPlease fix it."
    ),
}


@pytest.mark.parametrize("context", CONTEXTS)
def test_whole_receipts_are_right_in_wording_it_never_saw(policy, context):
    problems = market.baskets(hard=True)[2]
    prompts = [policy.chat.encode(Problem(CONTEXTS[context](p), "")) for p in problems]
    rollouts = TransformersSampler(policy).sample(prompts, Sampling(32), seed=0)
    right = [r.text == p.solution for r, p in zip(rollouts, problems, strict=True)]
    assert sum(right) / len(right) >= 0.95


@pytest.mark.slow
def test_the_rebuild_command_makes_a_model_that_loads(rlwb, tmp_path):
    import torch

    threads = torch.get_num_threads()
    assert rlwb("build-pocket", tmp_path / "new", "--steps", 3)[0] == 0
    torch.set_num_threads(threads)
    assert (
        rlwb("eval", tmp_path / "new", "--data", "market", "--set", "max_completion_length=2")[0]
        == 0
    )
    assert rlwb("build-pocket", tmp_path / "new")[0] == 2
