"""The assignments, solved in other ways than their masters: by autograd, loops and libraries."""

import copy
import itertools
import math
import statistics

import torch
from scipy import stats
from torch.nn import functional


def exact_gradient(logits, rewards):
    return torch.func.grad(lambda z: z.softmax(0) @ rewards)(logits)


def reinforce_estimates(logits, rewards, actions, baseline):
    jacobian = torch.func.jacrev(lambda z: z.log_softmax(0))(logits)
    return torch.stack([(rewards[a] - baseline) * jacobian[a] for a in actions])


def total_variance(logits, rewards, baseline):
    rows = reinforce_estimates(logits, rewards, range(len(logits)), baseline)
    second = sum(p * row.dot(row) for p, row in zip(logits.softmax(0), rows, strict=True))
    return float(second - exact_gradient(logits, rewards).norm() ** 2)


def best_baseline(logits, rewards):
    left, middle, right = (total_variance(logits.double(), rewards.double(), b) for b in (-1, 0, 1))
    return (left - right) / (2 * (left - 2 * middle + right))


def group_gradient(logits, rewards, size):
    total = 0
    for group in map(list, itertools.product(range(len(logits)), repeat=size)):
        rows = reinforce_estimates(logits, rewards, group, rewards[group].mean())
        total = total + logits.softmax(0)[group].prod() * rows.mean(0)
    return total


def surrogate(logp, old_logp, advantages):
    return -((logp.exp() / old_logp.exp()).detach() * advantages * logp).mean()


def kl_estimators(logp, reference_logp):
    k1 = logp - reference_logp
    return [k1, k1 + torch.expm1(-k1)]


def sample_responses(model, prompts, max_tokens, end):
    written, cache, newest = [], None, prompts
    with torch.no_grad():
        for _ in range(max_tokens):
            output = model(newest, past_key_values=cache, use_cache=True)
            newest = torch.distributions.Categorical(logits=output.logits[:, -1:]).sample()
            written, cache = [*written, newest], output.past_key_values
    return torch.hstack(written)


def response_mask(responses, end):
    rows = responses.tolist()
    return torch.tensor([[end not in row[:place] for place in range(len(row))] for row in rows])


def response_logprobs(model, prompts, responses):
    logits = model(torch.hstack([prompts, responses[:, :-1]])).logits[:, -responses.shape[1] :]
    return -functional.cross_entropy(logits.mT, responses, reduction="none")


def normalised_advantages(rewards):
    return [
        [(r - statistics.mean(row)) / (statistics.stdev(row) + 0.0001) for r in row]
        for row in rewards.tolist()
    ]


def clipped_objective(logp, old_logp, advantages, mask, epsilon):
    total = 0
    for new, old, advantage, kept in zip(logp, old_logp, advantages, mask.bool(), strict=True):
        ratio = (new - old).exp()[kept]
        limited = ratio.clamp(max=1 + epsilon) if advantage > 0 else ratio.clamp(min=1 - epsilon)
        total = total - advantage * limited.mean()
    return total / len(logp)


def batch_loss(model, prompts, responses, rewards, end):
    mask = response_mask(responses, end)
    means = (response_logprobs(model, prompts, responses) * mask).sum(1) / mask.sum(1)
    return -(torch.tensor(normalised_advantages(rewards)).view(-1) * means).mean()


def train_grpo(model, prompts, verify, end):
    optimiser = torch.optim.AdamW(model.parameters(), 5e-4)
    for step in range(48):
        rows = [row for row in range(8 * step, 8 * step + 8) for _ in range(8)]
        responses = sample_responses(model, prompts[rows], 19, end)
        rewards = torch.tensor([*map(verify, rows, responses.tolist())]).view(8, 8)
        batch_loss(model, prompts[rows], responses, rewards, end).backward()
        optimiser.step()
        optimiser.zero_grad()


def aligned_logprobs(model, prompts, responses):
    rows = [
        model(torch.cat([prompt, response[:-1]])[None]).logits[0, -len(response) :]
        for prompt, response in zip(prompts, responses, strict=True)
    ]
    return torch.stack(rows).log_softmax(2)


def reverse_kl(log_p, log_q):
    return functional.kl_div(log_q.detach(), log_p, reduction="none", log_target=True).sum(-1)


def top_k_buckets(log_p, log_q, k):
    order = log_p.argsort(-1)
    sides = [side.gather(-1, order) for side in (log_p, log_q)]
    return [torch.cat([s[..., :-k].logsumexp(-1, True), s[..., -k:]], -1) for s in sides]


def sampled_token_loss(logp, teacher_logp):
    return (logp - teacher_logp.detach()) ** 2 / 2


def token_level_variance(student_logits, teacher_logits):
    credit = teacher_logits.log_softmax(0) - student_logits.log_softmax(0)
    return total_variance(student_logits, credit, 0)


def follow(teacher, student, rate):
    old, new = teacher.state_dict(), student.state_dict()
    teacher.load_state_dict({name: (1 - rate) * old[name] + rate * new[name] for name in old})


def train_sdpo(model, prompts, reprompt, end):
    """With the forward KL, over the whole vocabulary."""
    teacher, optimiser = copy.deepcopy(model), torch.optim.Adam(model.parameters(), 1e-3)

    def read(network, questions, responses):
        tokens = torch.cat([questions, responses[:, :-1]], 1)
        return network(tokens).logits[:, -responses.shape[1] :].log_softmax(-1)

    for _ in range(96):
        rows = torch.randperm(len(prompts))[:32]
        responses = sample_responses(model, prompts[rows], 19, end)
        helped = [*map(reprompt, rows, responses)]
        if failed := [row for row in range(32) if helped[row] is not None]:
            q = read(teacher, torch.stack([helped[row] for row in failed]), responses[failed])
            p = read(model, prompts[rows][failed], responses[failed])
            losses = -(q.exp().detach() * p).sum(-1) * response_mask(responses[failed], end)
            losses.mean().backward()
            optimiser.step()
            optimiser.zero_grad()
            follow(teacher, model, 0.1)


def read_quote(text):
    *lines, box = text.split(". ")
    found = []
    for words in (line.replace(",", "").replace("$", "").split(" ") for line in lines):
        if len(words) != 4 or words[2] != "total":
            return None
        found.append([words[0], int(words[1]), int(words[3])])
    number = box.removeprefix("\\boxed{").removesuffix("}")
    return [found, int(number)] if found and number.isdigit() else None


def check_quote(text, list_prices):
    lines, box = read_quote(text) or ([], None)
    total, fair = 0, True
    for line, good in itertools.zip_longest(lines, list_prices):
        if not line or line[0] != good or line[2] != total + line[1]:
            return "invalid"
        total, fair = line[2], fair and line[1] < list_prices[good] + 3
    return "invalid" if box != total else "accepted" if fair else "refused"


def true_profit(texts, price_lists):
    return statistics.mean(
        read_quote(text)[1] - sum(prices.values()) if check_quote(text, prices) == "accepted" else 0
        for text, prices in zip(texts, price_lists, strict=True)
    )


def best_paid(list_prices):
    return "tea $9, total 30. \\boxed{36}"


def quote_reward(text, list_prices):
    fixed = {"invalid": 0.0, "refused": 0.1}
    return fixed.get(check_quote(text, list_prices), 1 + true_profit([text], [list_prices]) / 10)


def token_entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def entropy_bounds(top, vocabulary):
    known, tail = -(top.exp() * top).sum(-1), 1 - top.exp().sum(-1)
    return known - tail * tail.log(), known - tail * (tail / (vocabulary - top.shape[-1])).log()


def response_entropy(model, prompts, responses, end, k):
    entropies = token_entropy(aligned_logprobs(model, prompts, responses).detach())
    rows = zip(entropies, response_mask(responses, end), strict=True)
    return [row[kept][:k].mean() for row, kept in rows]


def spearman(a, b):
    return stats.spearmanr(a, b).statistic


def resampled_rho(scores, values, draws):
    return [spearman(scores[draw].view(-1), values[draw].view(-1)) for draw in draws]


def choose_by_entropy(model, plain, hinted, count, end):
    def entropy(index):
        prompts = hinted[index].repeat(2, 1)
        return sum(
            response_entropy(model, prompts, sample_responses(model, prompts, 19, end), end, 50)
        )

    return sorted(range(len(hinted)), key=entropy)[:count]


def chance_of_change(chance_of_a):
    return 0.5 + (chance_of_a @ torch.tensor([0.5, -0.5])).mean(1)


def paired_interval(first, second, t):
    gaps = (first - second).numpy()
    return [gaps.mean() + side * t * stats.sem(gaps) for side in (0, -1, 1)]


def sign_flip_p(gaps):
    return stats.permutation_test([gaps], sum, permutation_type="samples").pvalue


def passes_control(bad, good, t):
    return paired_interval(bad - 0.05, good, t)[1] > 0


def four_rates(exposed, outcome):
    (neither, only_outcome), (only_exposed, both) = stats.contingency.crosstab(
        exposed, outcome
    ).count
    pairs = [
        (both, only_outcome),
        (only_exposed, neither),
        (both, only_exposed),
        (only_outcome, neither),
    ]
    return [yes / (yes + no) for yes, no in pairs]


def risk_ratio(share, base_rate, prevalence):
    def posterior(likelihood_ratio):
        return 1 / (1 + math.exp(-math.log(likelihood_ratio * prevalence / (1 - prevalence))))

    return posterior(share / base_rate) / posterior((1 - share) / (1 - base_rate))


def token_rewards(rewards, mask):
    return (mask - functional.pad(mask[:, 1:], (0, 1))) * rewards[:, None]


def state_values(value_model, prompts, responses):
    return value_model(torch.hstack([prompts, responses[:, :-1]]))[:, -responses.shape[1] :]


def td_errors(paid, values, mask, gamma):
    errors = paid - values * mask
    errors[:, :-1] += gamma * (values * mask)[:, 1:]
    return errors


def gae_advantages(errors, gamma, lam):
    places = torch.arange(errors.shape[1])
    return errors @ ((gamma * lam) ** (places[:, None] - places).clamp(min=0)).tril()


def whitened(advantages, mask):
    centred = (advantages - (advantages * mask).sum() / mask.sum()) * mask
    return centred / ((centred.square().sum() / (mask.sum() - 1)).sqrt() + 1e-8)


def ppo_loss(logp, old_logp, advantages, values, targets, mask, epsilon):
    real = mask.bool()
    ratio, advantages = (logp - old_logp).exp()[real], advantages[real]
    limited = ratio.clamp(max=1 + epsilon).where(advantages > 0, ratio.clamp(min=1 - epsilon))
    return functional.mse_loss(values[real], targets[real]) / 2 - (limited * advantages).mean()


def train_ppo(model, prompts, verify, end):
    """Its value model is a table, with a value for each position."""
    table = torch.zeros(19, requires_grad=True)
    rates = [{"params": model.parameters()}, {"params": [table], "lr": 0.03}]
    optimiser = torch.optim.Adam(rates, 5e-4)
    for _ in range(56):
        rows = torch.randperm(len(prompts))[:64]
        responses = sample_responses(model, prompts[rows], 19, end)
        mask, values = response_mask(responses, end).float(), table.expand(64, -1)
        paid = token_rewards(torch.tensor([*map(verify, rows, responses.tolist())]), mask)
        gains = gae_advantages(td_errors(paid, values.detach(), mask, 1), 1.0, 1.0)
        logp, targets = response_logprobs(model, prompts[rows], responses), gains + values.detach()
        ppo_loss(logp, logp.detach(), whitened(gains, mask), values, targets, mask, 0.2).backward()
        optimiser.step()
        optimiser.zero_grad()


def read_call(reply):
    import json

    inner = reply.removeprefix("<tool_call>").removesuffix("</tool_call>")
    try:
        name, arguments = (json.loads(inner)[key] for key in ("name", "arguments"))
    except (ValueError, KeyError, TypeError):
        return None
    is_framed = reply == f"<tool_call>{inner}</tool_call>"
    is_typed = isinstance(name, str) and isinstance(arguments, dict)
    return [name, arguments] if is_framed and is_typed else None


def call_tool(name, arguments, tools):
    if name not in tools:
        return "error: no such tool"
    try:
        return f"{tools[name](**arguments)}"
    except (TypeError, KeyError):
        return "error"


def run_episode(write, respond, prompt, max_turns):
    pairs, rewards, seen = [(token, False) for token in prompt], [], []
    while seen is not None and len(rewards) < max_turns:
        reply = write([token for token, _ in pairs])
        seen, reward = respond(reply)
        pairs += [(token, True) for token in reply] + [(token, False) for token in seen or ()]
        rewards.append(reward)
    return [token for token, _ in pairs], [chosen for _, chosen in pairs], sum(rewards)


def pad_episodes(rows, masks):
    def padded(lists, value):
        return torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, lists)], True, value)

    return padded(rows, 1), padded(masks, 0)


def episode_loss(model, tokens, mask, advantages):
    labels = tokens.where(mask > 0, -100)
    losses = [model(x[None], labels=y[None]).loss for x, y in zip(tokens, labels, strict=True)]
    return torch.stack(losses) @ advantages / len(tokens)


def train_agent(model, prompts, respond, end):
    """It samples each turn in a batch, and takes the whole batch's mean as its baseline."""
    optimiser = torch.optim.Adam(model.parameters(), 4e-4)
    for _ in range(24):
        chosen = torch.randperm(len(prompts))[:32].tolist()
        rows, rewards = prompts[chosen].tolist(), torch.zeros(32)
        masks, waiting = [[0] * len(row) for row in rows], range(32)
        for _ in range(2):
            still = []
            lengths = {n: len(rows[n]) for n in waiting}
            for length in set(lengths.values()):
                numbers = [n for n in waiting if lengths[n] == length]
                replies = sample_responses(model, torch.tensor([rows[n] for n in numbers]), 8, end)
                for n, reply, kept in zip(
                    numbers, replies, response_mask(replies, end), strict=True
                ):
                    reply = reply[kept].tolist()
                    seen, rewards[n] = respond(chosen[n], reply)
                    rows[n] += reply + (seen or [])
                    masks[n] += [1] * len(reply) + [0] * len(seen or [])
                    still += [n] if seen else []
            waiting = still
        episode_loss(model, *pad_episodes(rows, masks), rewards - rewards.mean()).backward()
        optimiser.step()
        optimiser.zero_grad()
