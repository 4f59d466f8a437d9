"""Pretrain the pocket model from random weights, on a CPU."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from rlworkbench.core.errors import UserError
from rlworkbench_instructor.pretraining.corpus import Corpus, Document
from rlworkbench_instructor.pretraining.probes import probe
from rlworkbench_instructor.pretraining.tokenizer import build_tokenizer

BATCH = 48


def build(out: Path, steps: int, seed: int = 0) -> dict[str, float]:
    """Train, save a Hugging Face folder at `out`, and return the probes' results."""
    require_new(out)
    tokenizer = build_tokenizer()
    model, corpus = new_model(tokenizer, seed), Corpus(tokenizer, seed)
    pretrain(model, lambda step: _batch(corpus, step, steps), steps)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return probe(model, tokenizer, cases=300)


def require_new(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} already exists. Name a new folder.")


def pretrain(
    model: LlamaForCausalLM,
    batch: Callable[[int], list[Document]],
    steps: int,
    learning_rate: float = 3e-3,
) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 30, 1.0, (steps - step) / (0.4 * steps))
    )
    for step in (bar := tqdm(range(steps), desc="pretraining", mininterval=5)):
        loss = _backward(model, batch(step))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        bar.set_postfix(loss=loss, refresh=False)


def new_model(tokenizer: PreTrainedTokenizerFast, seed: int) -> LlamaForCausalLM:
    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=96,
        intermediate_size=192,
        num_hidden_layers=3,
        num_attention_heads=3,
        attention_bias=True,
        max_position_embeddings=1024,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        initializer_range=0.05,
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = LlamaForCausalLM(config)
    torch.nn.init.normal_(model.model.embed_tokens.weight, std=0.5)
    return model


def _batch(corpus: Corpus, step: int, steps: int) -> list[Document]:
    """Echo first, then drills, then dialogues. Reading from context forms only in this order."""
    if step < 300:
        echoes, drills = 43, 5
    elif step < 600:
        echoes, drills = 5, 43
    else:
        echoes, drills = (4, 10) if step < steps / 3 else (1, 3)
    documents = [corpus.echo() for _ in range(echoes)] + [corpus.drill() for _ in range(drills)]
    lengths = [3] if step < steps / 3 else [4, 4, 4, 8, 8, 24]  # of filler, in words
    while len(documents) < BATCH:
        documents.append(corpus.dialogue(corpus.rng.choice(lengths)))
    return documents


def _backward(model: LlamaForCausalLM, documents: list[Document]) -> float:
    """Next-token loss on the predicted tokens, in buckets of similar length to save padding."""
    documents = sorted(documents, key=lambda document: len(document[0]))
    count, mean = sum(sum(predicted) for _, predicted in documents), 0.0
    for bucket in (documents[:24], documents[24:42], documents[42:]):
        ids = pad_sequence([torch.tensor(ids) for ids, _ in bucket], batch_first=True)
        mask = pad_sequence([torch.tensor(mask) for _, mask in bucket], batch_first=True)[:, 1:]
        hidden = model.model(ids[:, :-1], use_cache=False).last_hidden_state
        logits = model.lm_head(hidden[mask])
        loss = torch.nn.functional.cross_entropy(logits, ids[:, 1:][mask], reduction="sum")
        (loss / count).backward()
        mean += loss.item() / count
    return mean
