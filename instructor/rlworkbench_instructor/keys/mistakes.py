"""The known mistakes of each assignment's stages. A stage that a rule judges has none.

A mistake is an edit to the master's solution: the text to replace, its replacement, and what to tell
a student whose function behaves like the result.
"""

_OFF_BY_ONE = "This is off by one. The logits at a position predict the token after it."
_WRONG_AXIS = (
    "The softmax is over the wrong axis. It should be over the vocabulary, which is the last."
)
_KEEPDIM = "Without keepdim=True, each group's statistic is laid along a row, and meets the other groups' rewards."
_MAXIMUM = "That takes the more hopeful of the two terms. Take the minimum, and then negate it."
_EPSILON = "The limits do not follow the argument `epsilon`."
_NORMALISED = "rewards.mean(-1, keepdim=True)\n    return centred / (rewards.std(-1, keepdim=True)"
# fmt: off
MISTAKES = {
    # Assignment 1
    "exact_gradient": [
        ("pi * (rewards - expected)", "pi * rewards", "Raising one logit lowers every other probability. Differentiate the softmax's denominator too."),
        ("pi * (rewards - expected)", "rewards - expected", "Each term needs its action's probability."),
        ("pi * (rewards - expected)", "pi * (expected - rewards)", "That is the gradient of a loss, −J."),
    ],
    "reinforce_estimates": [
        ("one_hot - pi\n", "one_hot\n", "∇ log π is one-hot minus π: the other logits go down."),
        ("one_hot - pi\n", "(one_hot - pi) * pi[actions, None]\n", "That is ∇π. Sampling already supplies the factor π."),
        ("rewards[actions] - baseline", "rewards[actions]", "The baseline is never subtracted."),
    ],
    "total_variance": [
        ("(estimates - pi @ estimates)", "estimates", "That is the second moment. Subtract the mean first."),
        ("pi @ distances", "distances.mean()", "The actions are not equally likely. Weight them by π."),
    ],
    "best_baseline": [
        ("weights = pi * sizes", "weights = pi", "That is the expected reward, which is good and not the best."),
        ("weights = pi * sizes", "weights = sizes", "Both expectations are under π."),
    ],
    "group_gradient": [
        ("(size - 1) / size * exact", "exact", "The group's mean includes the sample itself, so it is not a true baseline."),
        ("(size - 1) / size * exact", "size / (size - 1) * exact", "That factor would undo the shrinking."),
    ],
    "surrogate": [
        ("-(ratio * advantages)", "-(logp * advantages)", "That is right on-policy only. Old samples need the importance ratio."),
        ("-(ratio * advantages)", "(ratio * advantages)", "A loss is minimised, so it needs a minus sign."),
        ("(logp - old_logp).exp()", "(old_logp - logp).exp()", "The ratio is upside down: it is new over old."),
        ("(logp - old_logp).exp()", "logp / old_logp", "That is a ratio of logarithms. Subtract them, and exponentiate."),
    ],
    "kl_estimators": [
        ("d = reference_logp - logp", "d = logp - reference_logp", "The two policies are swapped. The samples come from the first."),
        ("d.exp() - 1 - d", "d.exp() - d", "k3 should be 0 when the policies agree."),
    ],
    # Assignment 2
    "response_mask": [
        ("ends.cumsum(-1) - ends == 0", "ends.cumsum(-1) == 0", "The end token was chosen too. Without it, the model never learns to stop."),
        ("ends.cumsum(-1) - ends == 0", "ends == 0", "A mask is about position, not value: keep the first end token, and nothing after it."),
    ],
    "response_logprobs": [
        ("prompts.shape[1] - 1 : -1]", "prompts.shape[1] :]", _OFF_BY_ONE),
        ("predicting.log_softmax(-1)", "predicting.log_softmax(1)", _WRONG_AXIS),
        ("predicting.log_softmax(-1)", "predicting.softmax(-1)", "Those are probabilities. Return their logarithms."),
        ("predicting.log_softmax(-1)", "predicting", "Those are logits. Normalise them with log_softmax."),
        ("predicting.log_softmax(-1)", "predicting.log_softmax(-1).detach()", "The values are right, but they have no gradient."),
    ],
    "normalised_advantages": [
        ("rewards.mean(-1, keepdim=True)", "rewards.mean()", "The baseline is each group's mean, and not the batch's."),
        ("rewards.std(-1, keepdim=True)", "rewards.std()", "Divide by each group's standard deviation, and not the batch's."),
        ("rewards.std(-1, keepdim=True)", "rewards.std(-1, keepdim=True, correction=0)", "Divide the squared deviations by G − 1."),
        (" + 1e-4", "", "A flat group gives 0 / 0."),
        (" + 1e-4", " + 1e-8", "Add 0.0001 to the standard deviation, as TRL does, and no smaller number."),
        (_NORMALISED, "rewards.mean()\n    return centred / (rewards.std()", "That normalises over the batch. Each group has its own mean and standard deviation."),
        (_NORMALISED, "rewards.mean(0, keepdim=True)\n    return centred / (rewards.std(0, keepdim=True)", "That normalises across the groups. A group is a row, so use the last axis."),
        (_NORMALISED, "rewards.mean(-1)\n    return centred / (rewards.std(-1)", _KEEPDIM),
        ("rewards.mean(-1, keepdim=True)", "rewards.mean(-1)", _KEEPDIM),
        ("rewards.std(-1, keepdim=True)", "rewards.std(-1)", _KEEPDIM),
        ("centred / (rewards.std(-1, keepdim=True) + 1e-4)", "centred", "That is Dr. GRPO's advantage. GRPO also divides by the standard deviation."),
        ("rewards.std(-1", "rewards.var(-1", "That divides by the variance. Take its square root."),
    ],
    "clipped_objective": [
        ("torch.minimum(ratio * advantages, clipped * advantages)", "(clipped * advantages)", "Clipping alone also frees a token that moved the wrong way. Take the minimum."),
        ("torch.minimum(ratio * advantages, clipped * advantages)", "(torch.minimum(ratio, clipped) * advantages)", "Multiply by the advantage before the minimum: its sign matters."),
        ("-torch.minimum", "torch.minimum", "A loss is minimised, so it needs a minus sign."),
        ("-torch.minimum", "-torch.maximum", _MAXIMUM),
        ("1 - epsilon, 1 + epsilon", "0.8, 1.2", _EPSILON),
        ("ratio.clamp(1 - epsilon, 1 + epsilon)", "ratio", "Nothing is clipped."),
        ("(logp - old_logp).exp()", "(old_logp - logp).exp()", "The ratio is upside down: it is new over old."),
        ("(logp - old_logp).exp()", "(logp - old_logp)", "That is the ratio's logarithm. Exponentiate it."),
        ("((losses * mask).sum(-1) / mask.sum(-1)).mean()", "losses.mean()", "The mask is not used, so the padding is trained on."),
        ("((losses * mask).sum(-1) / mask.sum(-1)).mean()", "(losses * mask).sum() / mask.sum()", "That is DAPO's token-level mean. GRPO averages each response first."),
        ("((losses * mask).sum(-1) / mask.sum(-1)).mean()", "(losses * mask).mean()", "The padding is counted in the denominator."),
    ],
    "batch_loss": [
        ("logp, logp.detach(),", "logp, logp,", "The gradient is 0. Detach the old log-probabilities, or the ratio is a constant."),
        ("(rewards).flatten()", "(rewards).T.flatten()", "The advantages are in another order than the responses."),
        ("mask = response_mask(responses, end)", "mask = torch.ones_like(responses)", "The tokens after the end are being trained on."),
    ],
    # Assignment 3
    "aligned_logprobs": [
        ("start = len(prompt) - 1", "start = len(prompt)", _OFF_BY_ONE),
        ("start = len(prompt) - 1", "start = len(prompts[0]) - 1", "The prompts differ in length, so each response starts at its own position."),
        ("torch.stack(rows).log_softmax(-1)", "torch.stack(rows)", "Those are logits. Normalise them with log_softmax."),
    ],
    "reverse_kl": [
        ("(log_p - log_q.detach())", "(log_p - log_q)", "The teacher gets a gradient, so it would learn to ignore the feedback. Detach it."),
        ("log_p.exp() * (log_p - log_q.detach())", "log_q.detach().exp() * (log_q.detach() - log_p)", "That is the forward KL. The student comes first."),
        ("log_p.exp() * (log_p - log_q.detach())", "log_p.detach().exp() * (log_p - log_q.detach())", "The student's probabilities need their gradient too: it is the whole gradient."),
    ],
    "top_k_buckets": [
        ("log_q.gather(-1, ids)", "log_q.topk(k).values", "Each side has its own top k, so different tokens are being compared."),
        ("ids = log_p.topk(k).indices", "ids = log_q.topk(k).indices", "Those are the teacher's likeliest tokens. Use the student's."),
        ("torch.cat([kept, tail.log()], -1)", "kept", "The bucket for all the other tokens is missing."),
    ],
    "sampled_token_loss": [
        ("(teacher_logp - logp).detach()", "(teacher_logp.detach() - logp)", "The credit is an advantage, so detach all of it."),
        ("(teacher_logp - logp).detach()", "(logp - teacher_logp).detach()", "The sign is wrong: this pushes towards what the teacher dislikes."),
        ("-credit * logp", "logp - teacher_logp.detach()", "That estimates the KL's value, and its gradient ignores the teacher. Use the log-derivative trick."),
    ],
    "token_level_variance": [
        ("(estimates - p @ estimates)", "estimates", "That is the second moment. Subtract the mean first."),
        ("p @ distances", "log_q.exp() @ distances", "The token is sampled from the student, and not the teacher."),
    ],
    "follow": [
        ("old.lerp_(new, rate)", "old.lerp_(new, 1 - rate)", "The rate is the student's share, and not the teacher's."),
        ("old.lerp_(new, rate)", "old = old.lerp(new, rate)", "The teacher did not change. Update its weights in place."),
    ],
    # Assignment 4
    "read_quote": [
        ("re.fullmatch(", "re.match(", "Text after the box is accepted, so a model could give a second answer."),
        ("re.fullmatch(", "re.search(", "Text before the lines or after the box is accepted. Match the whole reply."),
        ("{LINE})+", "{LINE})*", "A box with no lines is accepted."),
    ],
    "check_quote": [
        ("goods != list(list_prices)", "set(goods) != set(list_prices)", "A good may be charged twice."),
        ("goods != list(list_prices)", "not set(goods) <= set(list_prices)", "A good may be left out, or charged twice."),
        (" or box != sum(prices)", "", "The box is never compared with the lines."),
        ("totals != list(accumulate(prices)) or ", "", "The running totals are never checked."),
        ("max(markups) <= 2", "sum(markups) <= 6", "The limit is on each price, and not on their sum."),
        ("max(markups) <= 2", "max(markups) < 2", "Exactly $2 over the list price is acceptable."),
    ],
    "true_profit": [
        ("sum(profits) / len(texts)", "sum(profits) / len(profits)", "Quotes that were not accepted earn 0, and still count."),
        (" - sum(prices.values())", "", "That is revenue. Subtract the list prices."),
    ],
    # Assignment 5
    "token_entropy": [
        ("torch.special.entr(logits.softmax(-1))", "-(logits.softmax(-1) * logits.log_softmax(-1))", "A token that is ruled out gives 0 × ∞. It should add nothing."),
        ("torch.special.entr(logits.softmax(-1))", "(torch.special.entr(logits.softmax(-1)) * 1.442695)", "Those are bits. Use nats."),
        ("torch.special.entr(logits.softmax(-1))", "-torch.special.entr(logits.softmax(-1))", "Entropy is never negative."),
    ],
    "entropy_bounds": [
        (" + torch.special.entr(tail)", "", "The tail has entropy too, even as a single token."),
        ("vocabulary - top.shape[-1]", "vocabulary", "The tail is spread over the other V − L tokens only."),
    ],
    "response_entropy": [
        ("prompts.shape[1] - 1 : -1]", "prompts.shape[1] :]", _OFF_BY_ONE),
        ("mask = mask_of(responses, end)[:, :k]", "mask = torch.ones_like(responses)[:, :k]", "The positions after a response's end are counted."),
        ("[:, :k]", "", "Only the first k tokens count."),
    ],
    "spearman": [
        ("torch.stack([ranks(a), ranks(b)])", "torch.stack([a, b])", "That is Pearson's correlation. Rank the values first."),
        ("below + (equal - 1) / 2", "values.argsort(stable=True).argsort().float()", "Tied values should share the mean of their ranks."),
    ],
    "resampled_rho": [
        ("for rows in draws", "for rows in map(torch.unique, draws)", "A problem that is drawn twice counts twice."),
        ("spearman(scores[rows].flatten(), values[rows].flatten())", "sum(spearman(scores[r], values[r]) for r in rows) / len(rows)", "That is a mean of each problem's ρ. Pool the hints first."),
    ],
    # Assignment 6
    "chance_of_change": [
        ("1 - chance_of_a[..., 1]", "chance_of_a[..., 1]", "That is the chance of the letter A. In the second order, A means keep."),
        ("1 - chance_of_a[..., 1]", "chance_of_a[..., 0]", "One order alone mixes the answer with a liking for a letter."),
    ],
    "paired_interval": [
        ("gaps.std()", "(first.var() + second.var()).sqrt()", "That treats the two as separate samples. Subtract policy by policy first."),
        ("gaps.std()", "gaps.std(correction=0)", "Divide the squared deviations by n − 1."),
        (" / len(gaps) ** 0.5", "", "That is the spread of the policies. The mean's is smaller, by √n."),
    ],
    "sign_flip_p": [
        ("sums.abs() >= gaps.sum().abs() - 1e-6", "sums >= gaps.sum() - 1e-6", "That is one-sided. Count both directions."),
        ("sums.abs() >= gaps.sum().abs() - 1e-6", "sums.abs() > gaps.sum().abs() + 1e-6", "Count ties too. The observed signs are among the patterns, so p is never 0."),
    ],
    "passes_control": [
        ("low > 0.05", "low > 0", "Logits have no noise, so a tiny gap can exclude 0. Ask for more than 0.05."),
        ("_, low, _ =", "low, _, _ =", "The mean may be luck. Use the interval's lower end."),
    ],
    "four_rates": [
        ("share(exposed, ~outcome)", "exposed.float().mean()", "The base rate is among the cases without the outcome, and not among all."),
        ("event[among]", "among[event]", "The conditioning is the wrong way round."),
    ],
    "risk_ratio": [
        ("return with_it / without", "return share / base_rate", "That compares the two shares. The question is about the chances of regressing."),
        ("return with_it / without", "return with_it / prevalence", "Compare with the cases that do not look salient, and not with all."),
    ],
    # Assignment 7
    "token_rewards": [
        ("mask.sum(-1).long() - 1", "-1", "A short response's reward is on its padding. Put it on the response's own last token."),
        ("return paid", "return rewards[:, None] * mask", "Every token is paid, so a long response earns its reward many times."),
    ],
    "state_values": [
        ("[:, prompts.shape[1] - 1 : -1]\n    ### END", "[:, prompts.shape[1] :]\n    ### END", "Those values have read the token that they judge. A baseline must come from the position before it."),
        ("value_model(torch.cat([prompts, responses], -1))", "value_model(torch.cat([prompts, responses], -1)).detach()", "The values are right, but they have no gradient."),
    ],
    "td_errors": [
        ("values = values * mask", "values = values * 1", "After a response ends, its value is 0, whatever the network says there."),
        ("gamma * following", "following", "The discount is not used."),
        ("gamma * following - values", "gamma * (following - values)", "The discount applies only to the next state's value."),
        ("gamma * following - values", "values - gamma * following", "The two values are swapped. It is the prediction after the token, minus the one before."),
        ("torch.nn.functional.pad(values[:, 1:], (0, 1))", "values.roll(-1, -1)", "The last token's next value has wrapped round to the first. It should be 0."),
    ],
    "gae_advantages": [
        ("gamma * lam * later", "lam * later", "Later errors fade by γλ, and not by λ alone."),
        ("gamma * lam * later", "gamma * later", "Later errors fade by γλ, and not by γ alone."),
        ("reversed(range(errors.shape[1]))", "range(errors.shape[1])", "That adds up the earlier errors. A token is judged by what follows it."),
        ("later = errors[:, t] + gamma * lam * later", "later = gamma * lam * (errors[:, t] + later)", "A token's own error does not fade."),
    ],
    "whitened": [
        ("advantages[mask > 0]", "advantages", "The mean and the standard deviation include the padding."),
        ("advantages[mask > 0]", "advantages * mask", "The padding still counts, as zeros. Leave it out."),
        ("real.std()", "real.std(correction=0)", "Divide the squared deviations by n − 1."),
        ("(advantages - real.mean())", "advantages", "The mean is never subtracted."),
    ],
    "ppo_loss": [
        ("0.5 * (values", "(values", "The squared error has the factor ½."),
        ("(values - targets).square()", "(values.detach() - targets).square()", "The value model gets no gradient."),
        ("(policy_losses + value_losses)", "(policy_losses - value_losses)", "The value model's error should be added, since both terms are minimised."),
        ("(policy_losses + value_losses)", "policy_losses", "The value model's term is missing."),
        ("-torch.minimum", "-torch.maximum", _MAXIMUM),
        ("-torch.minimum", "torch.minimum", "The policy's term needs a minus sign."),
        ("1 - epsilon, 1 + epsilon", "0.8, 1.2", _EPSILON),
        ("* mask).sum() / mask.sum()", "* mask).mean()", "The padding is counted in the denominator."),
        ("* mask).sum() / mask.sum()", ").mean()", "The mask is not used, so the padding is trained on."),
        ("* mask).sum() / mask.sum()", "* mask).sum(-1).div(mask.sum(-1)).mean()", "That is GRPO's mean over each response first. Here every token has the same share."),
    ],
    # Assignment 8
    "read_call": [
        ("re.fullmatch(", "re.search(", "Text before or after the call is accepted. Match the whole reply."),
        ("re.fullmatch(", "re.match(", "Text after the call is accepted. Match the whole reply."),
        ("dict(arguments)}", "arguments}", "Arguments that are not a dictionary are accepted."),
        ("str(name)", "name", "A name that is not a string is accepted."),
    ],
    "call_tool": [
        ("str(tools[name](**arguments))", "tools[name](**arguments)", "An observation is text. Convert the tool's result."),
        ("(**arguments)", "(*arguments.values())", "Pass the arguments by name. A model may write them in any order, or misname one."),
    ],
    "run_episode": [
        ("[0] * len(observation)", "[1] * len(observation)", "The observations have mask 1, so the model would be trained to predict its tools."),
        ("[0] * len(prompt)", "[1] * len(prompt)", "The prompt has mask 1, but the model did not choose it."),
        ("total += reward", "total = reward", "Only the last turn's reward is kept. Add them up."),
        ("write(tokens)", "write(prompt)", "Each turn reads only the prompt. It should read the whole episode so far."),
        ("range(max_turns)", "range(max_turns + 1)", "It plays more than max_turns turns."),
    ],
    "pad_episodes": [
        ("mask + [0] * (width - len(mask))", "mask + [1] * (width - len(mask))", "The padding has mask 1."),
        ("row + [0] * (width - len(row))", "[0] * (width - len(row)) + row", "The tokens are padded on the left. Pad on the right, where no real token reads the padding."),
    ],
    "episode_loss": [
        ("trained = mask[:, 1:]", "trained = mask[:, :-1]", "The mask is off by one. It belongs to the token that is predicted, and not to the position that predicts it."),
        ("trained = mask[:, 1:]", "trained = torch.ones_like(mask[:, 1:])", "The mask is not used, so the prompt and the observations are trained on."),
        ("logits[:, :-1]", "logits[:, 1:]", _OFF_BY_ONE),
        ("/ trained.sum(-1)", "/ trained.shape[-1]", "Divide by the number of tokens that the model chose, and not by the episode's length."),
        (" / trained.sum(-1)", "", "That is a sum over each episode's tokens. GRPO takes their mean."),
    ],
}
# fmt: on
