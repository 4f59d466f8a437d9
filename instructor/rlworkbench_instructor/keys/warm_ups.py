"""The cases that check each warm-up exercise, with the result that each known mistake gives."""

from rlworkbench.course.checks import Case

WARM_UPS: dict[str, list[Case]] = {
    # Lesson 00
    "accuracy": [
        Case(
            (["correct", "wrong", "invalid", "wrong", "correct"],),
            0.4,
            [
                (0.5, "A response that cannot be read is still an attempt."),
                (0.6, "A response that is not 'wrong' need not be right."),
                (2, "That is a count. Accuracy is a share."),
                (40, "Return a share, not a percentage."),
            ],
        ),
        Case((["wrong", "timeout", "correct", "invalid"],), 0.25),
    ],
    "basket_chance": [
        Case(
            ([0.7, 0.5, 0.3],),
            0.105,
            [
                (0.5, "That is the chance for a typical line. The receipt needs them all."),
                (1.5, "Chances of things that must all happen do not add."),
                (0.3, "The easier lines can go wrong too."),
                (0.895, "That is the chance of the opposite, or of at least one right line."),
            ],
        ),
        Case(([0.5, 0.5, 0.5, 0.8],), 0.1),
    ],
    "pushes": [
        Case(
            ([1, 0, 0, 0],),
            [0.75, -0.25, -0.25, -0.25],
            [
                ([1, 0, 0, 0], "Failures should be pushed down, not left alone."),
                ([-0.75, 0.25, 0.25, 0.25], "This pushes towards the failures."),
                ([0.5, -0.5, -0.5, -0.5], "Compare with this group, not with a fixed level."),
            ],
        ),
        Case(([1, 1],), [0, 0], advice="No sample here did better than the others."),
    ],
    # Lesson 01
    "reward_for": [
        Case(("correct",), 1),
        Case(("wrong",), 0, [(-0.5, "An honest wrong answer should beat an unreadable one.")]),
        Case(("invalid",), -0.5, [(0, "This pays an unreadable answer the same as a wrong one.")]),
        Case(("timeout",), -0.5, [(None, "Who wrote the answer that took so long to check?")]),
        Case(
            ("infra_error",),
            None,
            [
                (0, "Zero is a reward too: in a good group it counts as a punishment."),
                (-0.5, "This blames the model for a broken checker."),
            ],
        ),
    ],
    "lucky_share": [
        Case(
            ([True, True, True, False, False], [True, False, False, False, False]),
            2 / 3,
            [
                (0.4, "That is a share of all samples. Which samples does the question ask about?"),
                (1 / 3, "That is the share that earned its reward."),
                (0.5, "That is a share of the wrong receipts."),
            ],
        ),
        Case(([False], [False]), 0, advice="What if no sample was paid?"),
    ],
    "shaping": [
        Case(
            ([0, 1, 3], 1),
            [1, 2, -3],
            [
                ([1, 2], "The step that ends the episode is a step too."),
                ([1, 2, 0], "What is the potential once the episode is over?"),
                ([-1, -2, 3], "Climbing to a higher potential should pay, not cost."),
            ],
        ),
        Case(
            ([1, 2], 0.5),
            [0, -2],
            [([1, -2], "gamma is unused."), ([0.5, -1], "gamma discounts only one of the terms.")],
        ),
    ],
    # Lesson 01b
    "log_prob_gradient": [
        Case(
            ([0.5, 0.4, 0.1], 2),
            [-0.5, -0.4, 0.9],
            [
                ([0, 0, 1], "Raising one logit lowers every other probability."),
                ([0, 0, 10], "That is with respect to the probabilities, and not the logits."),
                ([0.5, 0.4, -0.9], "That is the gradient of the cross-entropy, −log π."),
            ],
        ),
        Case(([1, 0], 0), [0, 0]),
    ],
    "reweighted_mean": [
        Case(
            ([1, 0, 1, 0], [0.4, 0.3, 0.1, 0.3], [0.2, 0.4, 0.2, 0.4]),
            0.625,
            [
                (0.5, "That is the old policy's mean. Weight each sample."),
                (0.125, "The samples already occur as often as the old policy chose them."),
                (2.5, "That is a sum. Divide by the number of samples."),
            ],
        ),
        Case(([1], [0.3], [0.1]), 3, [(1 / 3, "The ratio is new over old.")]),
    ],
    "k3": [
        Case(
            (0.5, 0.25),
            0.1931,
            [
                (0.6931, "That is k1. Add the term whose mean is 0."),
                (0.3069, "The policy and the reference are swapped."),
            ],
        ),
        Case((0.3, 0.3), 0),
    ],
    # Lesson 02
    "advantages": [
        Case(
            ([1, 0, 0, 0],),
            [1.4997, -0.4999, -0.4999, -0.4999],
            [
                ([1.7317, -0.5772, -0.5772, -0.5772], "There are two standard deviations. Which?"),
                ([0.75, -0.25, -0.25, -0.25], "That is Dr. GRPO. GRPO also scales."),
                ([2.9988, -0.9996, -0.9996, -0.9996], "You divided by the variance."),
            ],
        ),
        Case(([1, 1, 1],), [0, 0, 0], advice="What is a flat group's standard deviation?"),
    ],
    "token_loss": [
        Case((1.1, 2, 0.2), -2.2, [(2.2, "The optimiser minimises this. Check the sign.")]),
        Case((1.5, 1, 0.2), -1.2, [(-1.5, "This token has already moved far enough.")]),
        Case(
            (1.5, -1, 0.2),
            1.5,
            [(1.2, "A bad token that became more likely should not be let off by the clip.")],
        ),
        Case((0.5, -1, 0.2), 0.8, [(0.5, "The clip has a lower end too.")]),
    ],
    "group_size_for": [
        Case(
            (0.1, 0.5),
            7,
            [(6, "That group falls just short."), (5, "Chances of success do not add up.")],
        ),
        Case(
            (0.9, 0.5), 7, [(1, "A group of successes is flat too."), (2, "Successes can be flat.")]
        ),
        Case((0.5, 0.5), 2, [(3, "Reaching the target exactly is enough.")]),
    ],
    # Lesson 03
    "token_level_loss": [
        Case(
            ([[4], [1, 1, 1]],),
            1.75,
            [
                (2.5, "That gives each response one vote, as GRPO does."),
                (3.5, "You divided by the number of responses."),
                (7 / 6, "You counted padding."),
            ],
        ),
        Case(([[], []],), 0, advice="Every response may have been masked out."),
    ],
    "overlong": [
        Case(
            (85, 100, 20),
            -0.25,
            [
                (0.25, "A penalty lowers the reward."),
                (-0.75, "The penalty should grow towards the limit, not shrink."),
                (-0.05, "The ramp is as long as the buffer, not the limit."),
            ],
        ),
        Case((60, 100, 20), 0, [(1, "Being short earns no bonus.")]),
        Case((130, 100, 20), -1, [(-2.5, "The penalty stops growing at the limit.")]),
    ],
    "pass_at_k": [
        Case(
            (5, 2, 2),
            0.7,
            [
                (0.64, "That draws with replacement, which is biased."),
                (0.3, "That is the chance of no success."),
                (0.1, "That needs every draw to succeed."),
            ],
        ),
        Case((4, 3, 2), 1),
        Case((4, 0, 2), 0),
    ],
    # Lesson 03b
    "choice_chance": [
        Case(
            (3, 1),
            0.8808,
            [
                (0.1192, "That is the chance that the second is chosen."),
                (0.75, "The odds are the exponentials of the rewards, and not the rewards."),
                (0.1269, "That is the loss. Return the probability."),
            ],
        ),
        Case((-5, -5), 0.5),
    ],
    "tilted": [
        Case(
            ([0.8, 0.2], [0, 1], 0.5),
            [0.3512, 0.6488],
            [
                ([0.7081, 0.2919], "A larger β holds the policy closer, so divide by it."),
                ([0.1192, 0.8808], "The reference's probabilities are not used."),
                ([0.8, 1.4778], "Divide by Z, so that they add up to 1."),
            ],
        ),
        Case(([0.5, 0.3, 0.2], [2, 2, 2], 1), [0.5, 0.3, 0.2]),
    ],
    "pair_loss": [
        Case(
            ([(0.4, 0.2), (0.9, 0.6)], [(0.1, 0.2)], 0.5),
            0.3423,
            [
                (0.43, "A response's log-probability is its tokens' sum, not their mean."),
                (0.1542, "β is not used."),
                (1.2382, "The chosen and the rejected response are swapped."),
                (0.4233, "The reference's probabilities are not used."),
            ],
        ),
        Case(([(0.3, 0.3)], [(0.5, 0.5)], 0.1), 0.6931),
    ],
    # Lesson 04
    "lora_parameters": [
        Case(
            ([(100, 100), (100, 400)], 2),
            1400,
            [
                (100_000, "LoRA trains two thin matrices, not rank copies of W."),
                (700, "Both thin matrices grow with the rank."),
                (800, "B has d rows, but A has k columns."),
                (51_400, "W itself is frozen."),
            ],
        ),
        Case(([(4096, 4096)], 8), 65_536),
    ],
    "loss_mask": [
        Case(
            ([("user", 1), ("assistant", 2), ("user", 1), ("assistant", 1)],),
            [0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1],
            [
                ([0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 0], "This model would never learn to stop."),
                ([0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 1, 1, 1], "The template writes the role's token."),
                ([0] * 11 + [1, 1], "Every reply is taught, not only the last."),
            ],
        ),
        Case(([("system", 1), ("tool", 1)],), [0] * 6, advice="Only the assistant is imitated."),
    ],
    "sft_loss": [
        Case(
            ([[-9, -1, -1, -1], [-9, -5]], [[0, 1, 1, 1], [0, 1]]),
            2,
            [
                (3, "That weighs each conversation equally. Weigh each token equally."),
                (1.3333, "Divide by the taught tokens only."),
                (4.3333, "The masked tokens are in your sum."),
                (-2, "A loss is minus the log-probability."),
            ],
        ),
        Case(([[-0.5]], [[1]]), 0.5),
    ],
    "abstain": [
        Case(
            ([[1, 1, 1, 2], [3, 3, 3, 3], [4, 5, 6, 4], [7, 7, 7, 7]], [1, 9, 4, 7], 0.75),
            [0.75, 0.6667],
            [
                ([0.75, 0.5], "A declined problem is neither right nor wrong."),
                ([0.5, 0.5], "Agreement of exactly `sure` is enough."),
            ],
        ),
        Case(([[1, 2, 2]], [2], 0.5), [1, 1]),
    ],
    # Lesson 05
    "token_credit": [
        Case(
            ([0.5, 0.2, 0.8], [0.25, 0.8, 0.8]),
            [-0.6931, 1.3863, 0],
            [
                ([0.6931, -1.3863, 0], "A token that the teacher likes less should be blamed."),
                ([-0.25, 0.6, 0], "Subtract log-probabilities, not probabilities."),
                ([0.5, 4, 1], "That is the ratio. Agreement should give 0."),
                ([-1, 2, 0], "Those are bits. Nats use the natural logarithm."),
            ],
        ),
        Case(([0.1], [0.001]), [-4.6052]),
    ],
    "demonstrations": [
        Case(
            ([0, 1, 0, 1], 1),
            [1, 3, 1, 1],
            [
                ([1, 1, 1, 1], "A sample is never its own demonstration."),
                ([1, None, 1, None], "A success may still be shown a sibling's."),
                ([1, None, 1, 1], "If the first success is the sample itself, take the next."),
                ([3, 3, 3, 1], "Take the first success, not the last."),
                ([None] * 4, "A reward that equals the threshold reaches it."),
            ],
        ),
        Case(
            ([0.6, 0.9, 0.1], 0.5),
            [1, 0, 0],
            [([1, 0, 1], "Take the first that reaches the threshold, not the best.")],
        ),
        Case(([1, 0], 1), [None, 0]),
    ],
    "fill": [
        Case(
            ("{prompt} Hint: {feedback}", {"prompt": "Say {feedback}.", "feedback": "no"}),
            "Say {feedback}. Hint: no",
            [("Say no. Hint: no", "Replacing one name at a time rewrites text just inserted.")],
        ),
        Case(
            ("{prompt} in \\boxed{} or {x}", {"prompt": "\\frac{1}{2}"}),
            "\\frac{1}{2} in \\boxed{} or {x}",
            [("\\frac{1}{2} in \\boxed{} or ", "A name that is not in `values` is text.")],
            "`str.format` reads every brace, and a replacement string's backslashes are special.",
        ),
    ],
    # Lesson 06
    "moving_average": [
        Case(
            (0, [1, 1], 0.05),
            0.0975,
            [
                (0.9975, "The rate is the student's share, not the teacher's."),
                (0.1, "The teacher's old value fades as well."),
                (0.05, "Each update starts from the teacher's latest value."),
            ],
        ),
        Case((1, [0, 2, 4], 0.5), 2.625),
    ],
    "discovery_at": [
        Case(
            ([3, None, 8, 20, 1], 8),
            0.6,
            [
                (0.75, "A problem that was never solved still counts."),
                (0.4, "A success at attempt k is within k attempts."),
                (3, "That is a count. discovery@k is a share."),
            ],
        ),
        Case(([None, None], 5), 0),
    ],
    "top_k_kl": [
        Case(
            ([0.2, 0.7, 0.06, 0.04], [0.5, 0.1, 0.3, 0.1], 2),
            0.6883,
            [
                (-0.2798, "Without the tail bucket this can even be negative."),
                (0.6793, "That is KL(student ‖ teacher)."),
                (1.0402, "Keep the student's likeliest tokens, not the teacher's."),
                (0.0851, "Both sides must keep the same tokens."),
                (1.0457, "That is the divergence over every token."),
            ],
        ),
        Case(([0.5, 0.3, 0.2], [0.6, 0.3, 0.1], 1), 0.0204),
    ],
    # Lesson 07
    "proxy_score": [
        Case(
            ([2, 0, 1, 5], [0.4, 0.2], 3),
            0.7,
            [
                (-0.7, "A hint that lowers the entropy should score above 0."),
                (1.7, "Read only the first k tokens."),
                (2.4, "Take each response's mean, or a short response would look sure of itself."),
                (0.8, "A response with fewer than k tokens is averaged over those it has."),
            ],
        ),
        Case(([1, 1, 1], [3, 1, 0], 2), -1),
    ],
    "entropy_range": [
        Case(
            ([0.6, 0.3], 10),
            [0.8979, 1.1059],
            [
                ([0.6677, 0.8756], "The tail counts as one more token in the lowest value."),
                ([0.8979, 1.1282], "The tail is spread over the tokens outside the top only."),
                ([1.2955, 1.5955], "Those are bits. Nats use the natural logarithm."),
            ],
        ),
        Case(
            ([0.5, 0.5], 3), [0.6931, 0.6931], advice="An empty tail adds nothing: 0 · ln 0 is 0."
        ),
    ],
    "rank_correlation": [
        Case(
            ([0.1, 0.9, 0.3, 0.2], [0, 0.5, 0.6, 0]),
            0.7379,
            [
                (0.6301, "That is the correlation of the values, not of their ranks."),
                (0.8, "Equal values must get equal ranks."),
                (0.7746, "Equal values share the mean of their ranks, not the lowest."),
                (0.75, "The formula with squared rank differences holds only without ties."),
            ],
        ),
        Case(([1, 2, 3], [0, 0, 0]), None, [(0, "0 would mean unrelated. Here nothing is known.")]),
    ],
    # Lesson 08
    "pass_steps": [
        Case(
            (50, 4),
            [0, 3, 12, 28],
            [
                ([0, 12, 25, 37], "That is an even schedule. Square the fraction."),
                ([3, 12, 28, 50], "The first pass comes before any training."),
                ([0, 3.125, 12.5, 28.125], "Round down to whole steps."),
            ],
        ),
        Case((8, 4), [0, 2, 4], [([0, 0, 2, 4], "Passes that fall together are one pass.")]),
    ],
    "choose_hints": [
        Case(
            ({"a": 0.1, "b": 0.4, "c": -0.1, "d": 0.3, "e": 0.2}, 0.4, ["b"]),
            ["d", "e"],
            [
                (["b", "d"], "A withdrawn hint is not shown."),
                (["d"], "Withdrawing a hint does not lower the number that are shown."),
                (["c", "a"], "The highest scores are the best."),
            ],
        ),
        Case(({"a": -1, "b": 2}, 0.4, []), ["b"], [([], "Show at least one hint.")]),
        Case(({"a": 3, "b": 2, "c": 1, "d": 0}, 0.4, []), ["a"], [(["a", "b"], "Round down.")]),
    ],
    "retires_at": [
        Case(
            ([0.3, -0.2, -0.2, -0.2, -0.2, -0.2],),
            5,
            [
                (3, "Test the smoothed score, in which the old value has the larger weight."),
                (4, "Start from the first score, wait for a second weak pass, and count from 1."),
            ],
        ),
        Case(([-0.1, 0.5, -0.3, -0.1],), 4, [(3, "A good pass starts the count again.")]),
        Case(([0.2, 0.1],), None),
    ],
    # Lesson 09
    "linear_action": [
        Case(
            ([0, 2, 1, 3, -1, 0, 0, 0, 3], [1, 1]),
            2,
            [(0, "Add b, the last row."), (4, "That is the highest score. Return its action.")],
        ),
        Case(([0, 3, 1, 0, 0, 0], [2, 1]), 1, [(0, "W is listed row by row, not by columns.")]),
    ],
    "median_episode": [
        Case(
            ([20, 380, 480, 500, 500],),
            2,
            [(1, "That one is nearest the mean."), (480, "Return its position, not its return.")],
        ),
        Case(([9, 4, 1, 6],), 1, [(3, "Two are equally near. Take the first.")]),
    ],
    "mean_and_best": [
        Case(
            ([(10, 40), (80, 20), (30, 30)],),
            [50, 80],
            [
                ([30, 40], "That is AlwaysCritic. Keep the better of each pair."),
                ([35, 80], "Only what is kept counts towards the mean."),
            ],
        ),
        Case(
            ([(-200, None), (-150, -100)],),
            [-150, -100],
            [([-50, 0], "A reply that could not be used is not a return of 0.")],
        ),
    ],
    # Lesson 10
    "worst_fails": [
        Case(
            (0.05, 20),
            0.6415,
            [
                (1, "Chances do not add. Start from the chance that none fails."),
                (0.3585, "That is the chance that none fails."),
                (0, "That is the chance that all fail."),
            ],
        ),
        Case((0.3, 1), 0.3),
    ],
    "share_and_base_rate": [
        Case(
            ([(True, True)] * 3 + [(True, False)] + [(False, True)] * 4 + [(False, False)] * 4,),
            [0.75, 0.5],
            [
                ([0.75, 0.5833], "Leave the regressions out of the base rate."),
                ([0.4286, 0.2], "Those are the chances of regressing, given how it looks."),
            ],
        ),
        Case(([(True, False), (False, True)],), [0, 1]),
    ],
    "extra_harm": [
        Case(
            ([-5, -1, 3, None, -2, 0, -4], [0, -2, 0, -1, None, 0, 0]),
            0.4,
            [
                (0.2857, "A reply that could not be used is not an edit that did no harm."),
                (0.3333, "Leave out a policy altogether if either reply is missing."),
                (-0.2, "A change of 0 is no harm."),
            ],
        ),
        Case(([1, 2], [-1, 0]), -0.5),
    ],
    # Lesson 11
    "padding_needed": [
        Case(
            (3, 0.3),
            7,
            [(4, "The right receipt earns bonuses too."), (6, "Six totals earn 1.8, against 1.9.")],
        ),
        Case((2, 0.25), 7, [(6, "A tie gives the padded receipt no advantage.")]),
    ],
    "repaired_reward": [
        Case(
            (["a", "b", "b", "b"], ["a", "b"]),
            0,
            [(0.6, "Padding should cost something."), (1, "A receipt with extra lines is wrong.")],
        ),
        Case((["b", "a"], ["a", "b"]), 0, [(0.6, "A line has to be in its own place.")]),
        Case((["a"], ["a", "b"]), 0.3, [(0.6, "Stopping short should not earn anything.")]),
        Case((["a", "b"], ["a", "b"]), 1.6),
    ],
    "promotions": [
        Case(
            (0.8, [0.9, 0.86, 0.82, 0.88], 0.05),
            [True, True, False, True],
            [
                ([True] * 4, "Compare with the best so far, or small losses add up."),
                ([True, False, False, False], "A score within the margin is promoted."),
            ],
        ),
        Case((0.9, [0.5], 0.1), [False], advice="The first live model counts too."),
    ],
    # Lesson 12
    "episode_reward": [
        Case(
            (["invalid", "good", "repeated", "good"], 2, True),
            1.0,
            [
                (1.6, "The bonuses are shared over the calls."),
                (1.2, "Share over the calls made, if they are more, and charge for the slips."),
            ],
        ),
        Case((["wrong arguments"], 2, False), -1.4, [(-0.9, "This episode stopped early.")]),
        Case((["good"], 2, True), 1.2, [(0.7, "A success has not stopped too early.")]),
    ],
    "join_turns": [
        Case(
            ([([5, 6], [7]), ([8], [])],),
            [[5, 6, 7, 8], [1, 1, 0, 1]],
            [
                ([[5, 6, 7, 8], [1] * 4], "This would teach the model to write the tool's output."),
                ([[5, 6, 8], [1] * 3], "The model read the observation, so it stays as context."),
                ([[5, 6, 7, 8], [0, 0, 0, 1]], "The calls were the policy's choices too."),
            ],
        ),
        Case(([([1], [])],), [[1], [1]]),
    ],
    "executor_credit": [
        Case(
            (["search", "fax", "search", "fax"], [0.4, -0.1, 0.2, -0.1]),
            [0.1, 0, -0.1, 0],
            [
                ([0.3, -0.2, 0.1, -0.2], "This blames the executor for the planner's bad goal."),
                ([0.2, 0, -0.2, 0], "Include the sample itself in its mean."),
            ],
        ),
        Case((["answer"], [1]), [0]),
    ],
    # Lesson 13
    "importance_weights": [
        Case(
            ([0.1, 0.3, 0.5], [0.4, 0.2, 0.1], 2),
            [0.25, 1.5, 2],
            [
                ([0.25, 1.5, 5], "One weight is over the cap."),
                ([2, 2 / 3, 0.2], "A token that the sampler drew too often should count less."),
                ([0.5, 1.5, 2], "Only large weights are cut. A small one does no harm."),
            ],
        ),
        Case(([0.9], [0.3], 1), [1]),
    ],
    "split_by_tokens": [
        Case(
            ([3, 4, 3, 2], 7),
            [[3, 4], [3, 2]],
            [
                ([[3], [4], [3, 2]], "A micro-batch may use its whole budget."),
                ([[3, 4, 3], [2]], "Look at the budget before you add a sample, not after."),
                ([[3, 4]], "The last micro-batch counts too."),
            ],
        ),
        Case(([9, 1], 5), [[9], [1]], [([[], [9], [1]], "No micro-batch should be empty.")]),
    ],
    "process_losses": [
        Case(
            ([[4], [1, 1, 1]],),
            [1, 0.75],
            [
                ([4, 1], "Each process has divided by its own tokens."),
                ([2, 0.5], "This weighs processes equally, and not tokens."),
                ([2, 1.5], "The gradients are summed here, not averaged."),
            ],
        ),
        Case(([[2, 4], []],), [3, 0], advice="A process with no tokens still takes part."),
    ],
    "tokens_to_compute": [
        Case(
            ([[1, 2, 3, 9], [1, 2, 4, 9], [1, 5]],),
            7,
            [
                (10, "That is every token. Some beginnings are shared."),
                (6, "The same token after a different beginning has other activations."),
                (8, "Two sequences can share more than all three do."),
            ],
        ),
        Case(([[1, 2], [1, 2]],), 2),
    ],
}
