"""Weighing several kinds of evidence by how well each tells the training classes apart."""

import torch
from torch import Tensor

WAYS = 5
PRIOR_STD = 1.5
"""The deviation of the prior on the logarithm of a weight."""


def trial_episodes(labels: Tensor, count: int) -> tuple[Tensor, Tensor] | None:
    """A support and another video as the query for each class of `count` episodes: two of (count, N).

    None unless two classes have two videos each.
    """
    labels, generator = labels.cpu(), torch.Generator().manual_seed(0)
    sizes = labels.bincount()
    usable = (sizes > 1).nonzero()[:, 0]
    if len(usable) < 2:
        return None
    classes = usable[torch.rand(count, len(usable), generator=generator).argsort(1)[:, :WAYS]]
    size, start = sizes[classes], (sizes.cumsum(0) - sizes)[classes]
    first, gap = torch.randint(2**30, (2, *classes.shape), generator=generator)
    by_class = labels.argsort(stable=True)
    return by_class[start + first % size], by_class[start + (first + 1 + gap % (size - 1)) % size]


def fit_weights(evidence: Tensor, prior: Tensor, videos: int) -> Tensor:
    """The most probable positive weights (C,) of evidence (E, N, N, C), whose query n is of class n.

    The fewer `videos` the episodes were drawn from, the closer the weights stay to `prior`.
    """
    evidence = evidence.detach().to("cpu", torch.float64) * prior.cpu()
    change = torch.zeros(len(prior), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=50, line_search_fn="strong_wolfe")

    def cost() -> Tensor:
        log_likelihood = (evidence @ change.exp()).log_softmax(-1).diagonal(dim1=1, dim2=2).mean()
        total = change.square().sum() / (2 * PRIOR_STD**2 * videos) - log_likelihood
        (change.grad,) = torch.autograd.grad(total, change)
        return total.detach()

    optimiser.step(cost)  # type: ignore[no-untyped-call]
    return prior * change.detach().exp().to(prior)
