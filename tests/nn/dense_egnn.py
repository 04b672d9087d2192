"""Gong and Cheng's equations on dense float64 tensors `[channels, receivers, senders]`."""

import torch
from torch.nn.functional import elu, leaky_relu


def divide_safely(numerator, denominator):
    return numerator / torch.where(denominator > 0, denominator, 1)


def normalize_rows(e):
    return divide_safely(e, e.sum(2, keepdim=True))


def normalize_doubly_stochastic(e):
    t = normalize_rows(e)
    return divide_safely(t, t.sum(1, keepdim=True)) @ t.mT


def normalize_symmetric(e):
    product = e.sum(2, keepdim=True) * e.sum(1, keepdim=True)
    return e / torch.where(product > 0, product, 1).sqrt()


NORMALIZE = {
    "doubly_stochastic": normalize_doubly_stochastic,
    "row": normalize_rows,
    "symmetric": normalize_symmetric,
}


def build_raw_channels(edge_index, edge_attr, nodes, directed=False, channels="many", self_loops=True):
    values = edge_attr.double() if channels == "many" else torch.ones(len(edge_attr), 1).double()
    empty = values.new_zeros(nodes, nodes, values.shape[1])
    e = empty.index_put((edge_index[1], edge_index[0]), values, accumulate=True).permute(2, 0, 1)
    if directed:
        e = torch.stack([e, e.mT, e + e.mT], dim=1).flatten(0, 1) if channels == "many" else e + e.mT
    if self_loops == "used":
        return e + torch.diag_embed((e + e.mT).sum(2) > 0)
    return e + torch.eye(nodes) if self_loops else e


def compute_dense_egnn(
    layers, x, raw, normalization="doubly_stochastic", adaptive=True, support="exact", pooled=False
):
    """Return the network's output and each layer's α."""
    normalize = NORMALIZE[normalization]
    normalize_next = (
        normalize_rows if support == "edges" and normalization == "doubly_stochastic" else normalize
    )
    x, e, alphas = x.double(), normalize_next(raw), []
    for layer in layers:
        z, alpha = x @ layer.weight.double(), e
        if hasattr(layer, "att"):
            receiver_scores, sender_scores = layer.att.double() @ z.T
            weighted = leaky_relu(receiver_scores[:, None] + sender_scores[None, :], 0.2).exp() * e
            alpha = normalize(weighted)
            e = normalize_next(weighted) if adaptive else e
        alphas.append(alpha)
        by_channel = alpha @ z
        concatenated = by_channel.transpose(0, 1).flatten(1)
        x = elu(concatenated)
    return concatenated if pooled else by_channel.sum(0), alphas
