"""Load a model, sample from it, and score tokens under it.

The taught path:

- `model`: a `Policy`, how it is loaded and saved, and its one forward pass.
- `download`: a hub model's weights, with progress and a way to stop.
- `chat` and `conversation`: a problem, or a whole written conversation, as token ids.
- `sampler` and `decoding`: groups of responses to each problem.
- `scoring`: the log-probability of each token of a response.
- `hardware` and `memory`: the device, and what fits on it.

The tuned paths, which tests hold equal to it: the second half of `scoring`, `small_llama`,
`cpu_kernels`, and `vllm_sampler` with its `vllm_worker`.
"""
