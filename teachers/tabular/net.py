"""A network over a row and its neighbours' stored vectors, with the encoder that makes those.

Several *members*, each with its own weights, run side by side on the same inputs, so that a whole
set of cross-validation folds costs one pass. Hidden values are `[members, rows, width]`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..noise import dropout, feature_dropout, keep_mask
from ..sparse import Features, Sparse

CHUNK_ROWS, _LEARNING_CHUNKS = 4096, 2


@dataclass(frozen=True)
class Context:
    """What some query rows hear, in a graph that lacks them.

    A *group* is one query's neighbours in one relation. Groups are listed relation by relation.
    """

    senders: list[Features]
    """The features of the rows whose messages are needed, in random chunks that fit a cache."""
    sender_labels: Tensor
    """`[senders, ...]`: their labels and surroundings, and a 1 for the bias."""
    gather: Sparse
    """`[entities, senders]`: takes the mean over each heard entity's own neighbours."""
    sender_of: Tensor
    """`[rows among the entities]`: their places among the senders. Linked values come after."""
    statistics: Tensor
    """`[entities, ...]`."""
    pool: Sparse
    """`[groups, entities]`: takes each group's weighted mean."""
    fixed: Tensor
    """`[groups, ...]`: the pooled inputs that are not learned."""
    queries_of: list[Tensor]
    """For each relation, the query of each of its groups."""


@dataclass(frozen=True)
class Rows:
    """Query rows: scaled `features`, and how far each number fills each of its `bins`."""

    features: Features
    bins: Tensor
    context: Context | None


@dataclass(frozen=True, kw_only=True)
class Shape:
    hidden: int = 128
    layers: int = 3
    encoder_hidden: int = 32
    message: int = 8
    summary: int = 8
    maxed: int = 4
    """Of the summary's columns, those that are also pooled by their maximum."""
    dropout: float = 0.1
    input_dropout: float = 0.0
    bin_gain: float = 1.0
    """Slows the learning of bends, which few rows cannot support."""
    context_dropout: float = 0.03
    """The share of queries that hear nothing, as a row with no known neighbour will."""


def _weight(*shape: int, fan_in: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) / max(fan_in, 1) ** 0.5)


class Spread(nn.Module):
    """A linear map of inputs that all members share."""

    def __init__(self, members: int, inputs: int, outputs: int, fan_in: int) -> None:
        super().__init__()
        self.weight = _weight(inputs, members, outputs, fan_in=fan_in)

    @property
    def flat(self) -> Tensor:
        return self.weight.flatten(1)

    def forward(self, x: Features) -> Tensor:
        """`[rows, members, outputs]`."""
        product: Tensor = x @ self.flat
        return product.view(x.shape[0], *self.weight.shape[1:])


class Layer(nn.Module):
    """A linear layer for each member. A `residual` one adds its input."""

    def __init__(self, members: int, inputs: int, outputs: int, residual: bool = False) -> None:
        super().__init__()
        self.own = _weight(members, inputs, outputs, fan_in=inputs)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))
        self.residual = residual

    @property
    def weight(self) -> Tensor:
        if not self.residual:
            return self.own
        return self.own + torch.eye(self.own.shape[1], device=self.own.device)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


def _by_member(x: Tensor) -> Tensor:
    """`[rows, members, width]` to `[members, rows, width]`, or back."""
    return x.transpose(0, 1)


def _product(matrix: Sparse, x: Tensor) -> Tensor:
    """For `x` and the result as `[rows, members, width]`."""
    return (matrix @ x.flatten(1)).view(matrix.shape[0], *x.shape[1:])


class Encoder(nn.Module):
    """The learned columns of the stored vectors: each entity's summary, then its message."""

    def __init__(self, shape: Shape, members: int, like: Context, fan_in: int) -> None:
        super().__init__()
        hidden, labels = shape.encoder_hidden, like.sender_labels.shape[1]
        self.features = Spread(members, like.senders[0].shape[1], hidden, fan_in + labels)
        self.labels = Spread(members, labels, hidden, min(labels, 16))
        self.message = Layer(members, hidden, shape.message)
        self.messages = Layer(members, 2 * shape.message, hidden)
        self.statistics = Spread(members, like.statistics.shape[1], hidden, 2 * shape.message)
        self.summary = Layer(members, hidden, shape.summary)
        self.input_dropout = shape.input_dropout

    def _messages(self, features: Features, labels: Tensor) -> Tensor:
        features = feature_dropout(features, self.input_dropout * self.training)
        hidden = torch.addmm(features @ self.features.flat, labels, self.labels.flat).relu_()
        return _by_member(self.message(_by_member(hidden.view(-1, *self.labels.weight.shape[1:]))))

    def _all_messages(self, context: Context) -> Tensor:
        """Every message is exact, but only a few chunks, scaled up, pass a gradient."""
        chunks, count = context.senders, len(context.senders)
        labels = context.sender_labels.split([chunk.shape[0] for chunk in chunks])
        learning = torch.randperm(count)[:_LEARNING_CHUNKS].tolist() if self.training else []
        parts = []
        for number, chunk in enumerate(chunks):
            with torch.set_grad_enabled(number in learning):
                parts.append(self._messages(chunk, labels[number]))
            if parts[-1].requires_grad:
                parts[-1].register_hook(lambda grad: grad * (count / len(learning)))
        return torch.cat(parts)

    def forward(self, context: Context) -> Tensor:
        """`[entities, members, summary + message]`."""
        sent = self._all_messages(context)
        heard = _product(context.gather, sent)
        own = torch.cat([sent.index_select(0, context.sender_of), heard[len(context.sender_of) :]])
        hidden = self.messages(_by_member(torch.cat([own, heard], dim=2)))
        hidden = (hidden + _by_member(self.statistics(context.statistics))).relu_()
        return torch.cat([_by_member(self.summary(hidden)), own], dim=2)


class Listener(nn.Module):
    """Pools stored vectors by relation and adds them to the first layer.

    Relations share one weight and each adds its own, so that a rare one starts from the others.
    """

    def __init__(self, shape: Shape, members: int, like: Context, outputs: int) -> None:
        super().__init__()
        self.maxed, relations = shape.maxed, len(like.queries_of)
        inputs = shape.summary + shape.message + shape.maxed + like.fixed.shape[1]
        self.shared = _weight(members, inputs, outputs, fan_in=inputs * min(relations, 4))
        self.own = nn.Parameter(torch.zeros(relations, members, inputs, outputs))

    @property
    def weight(self) -> Tensor:
        return self.own + self.shared

    def forward(self, hidden: Tensor, vectors: Tensor, context: Context, hears: Tensor) -> Tensor:
        members, pattern = vectors.shape[1], context.pool.pattern
        parts = [_product(context.pool, vectors)]
        if self.maxed:
            largest = functional.embedding_bag(
                pattern.indices,
                vectors[:, :, : self.maxed].flatten(1),
                pattern.indptr[:-1],
                mode="max",
            )
            parts.append(largest.view(-1, members, self.maxed))
        parts.append(context.fixed[:, None].expand(-1, members, -1))
        queries = context.queries_of
        pooled = torch.cat(parts, dim=2) * hears[torch.cat(queries), None, None]
        by_relation = pooled.split([len(rows) for rows in queries])
        some = []
        for rows, inputs, weight in zip(queries, by_relation, self.weight.unbind(), strict=True):
            if len(rows) == hidden.shape[1]:
                hidden = torch.baddbmm(hidden, _by_member(inputs), weight)
            elif len(rows):
                some.append((rows, _by_member(inputs) @ weight))
        if some:
            places, products = zip(*some, strict=True)
            hidden = hidden.index_add(1, torch.cat(places), torch.cat(products, dim=1))
        return hidden


class TableNet(nn.Module):
    """`like` shows the inputs' widths. `fan_in` is about how many features a row has non-zero."""

    def __init__(self, shape: Shape, members: int, like: Rows, fan_in: int, prior: Tensor) -> None:
        super().__init__()
        self.shape = shape
        widths = [*[shape.hidden] * (shape.layers - 1), len(prior)]
        inputs = fan_in + like.bins.shape[1] // 4
        self.features = Spread(members, like.features.shape[1], widths[0], inputs)
        self.bins = Spread(members, like.bins.shape[1], widths[0], inputs)
        self.bins.weight.data.zero_()  # a straight line is the first guess
        self.bias = nn.Parameter(torch.zeros(members, 1, widths[0]))
        self.later = [
            Layer(members, widths[n - 1], widths[n], residual=n < len(widths) - 1)
            for n in range(1, len(widths))
        ]
        self.layers = nn.ModuleList(self.later)
        self.prior = prior
        context = like.context
        self.encoder = Encoder(shape, members, context, fan_in) if context else None
        self.listener = Listener(shape, members, context, widths[0]) if context else None

    def forward(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Logits and the last hidden vector."""
        shape, noisy = self.shape, self.training
        features = feature_dropout(rows.features, shape.input_dropout * noisy)
        output = (
            _by_member(self.features(features).add_(self.bins(rows.bins), alpha=shape.bin_gain))
            + self.bias
        )
        if self.encoder and self.listener and rows.context and len(rows.context.fixed):
            hears = keep_mask(output.shape[1], shape.context_dropout * noisy, output.device) > 0
            output = self.listener(output, self.encoder(rows.context), rows.context, hears)
        hidden = output
        for layer in self.later:
            hidden = output.relu()
            output = layer(dropout(hidden.contiguous(), shape.dropout * noisy))
        return output + self.prior, hidden

    @torch.no_grad()
    def start_from(self, other: "TableNet", member: int) -> None:
        """Copy one member's weights into this net of one member, wherever their shapes agree."""
        theirs = dict(other.named_parameters())
        for prefix, module in self.named_modules():
            for name, weight in module.named_parameters(prefix, recurse=False):
                axis = int(isinstance(module, Spread) or weight.dim() == 4)
                source = theirs[name].narrow(axis, member, 1) if name in theirs else None
                if source is not None and source.shape == weight.shape:
                    weight.copy_(source)
