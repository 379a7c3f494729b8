"""Train and encode `ranking.sequence.SequenceModel`, for sites whose visits are long."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.mining.features import Floats, SiteFeatures, get_view_weights, keep_recent_views
from recommender.mining.sparse import Indices, Matrix, normalize_rows
from recommender.mining.steps import find_training_steps, get_histories
from recommender.mining.visits import GAP, Visits
from recommender.ranking import sequence
from recommender.ranking.codec import MERGED_PAGE_COUNT
from recommender.ranking.sequence import CHANNELS, CONTEXT_LENGTH, HIDDEN_SIZE

MIN_LONG_STEPS, MIN_LONG_SHARE = 100_000, 1 / 3
"""Training needs this many steps, and this share of them, with a history beyond MERGED_PAGE_COUNT."""
VOCABULARY_SIZE = 1024
MAX_STEPS_PER_VISIT = 100
BATCH_SIZE, MAX_EPOCHS, MAX_UPDATES = 1024, 4, 2000
LEARNING_RATE, WEIGHT_DECAY = 0.012, 0.05
MIN_SOURCE_STEPS, MIN_COVERAGE, MAX_SHARE_CHANGE = 200, 0.9, 0.04
"""Conditions on a page for the model to rank its list: see `select_sources`."""
_INPUT_TERMS = np.array(
    [
        (channel, distance, weight)
        for channel, (start, weights) in enumerate(CHANNELS)
        for distance, weight in enumerate(weights, start)
    ],
    np.int32,
).T


@dataclass(frozen=True)
class SequenceParameters:
    page_ids: Indices
    """(n,) the vocabulary, in ascending order."""
    embeddings: NDArray[np.uint8]
    """The output and input embeddings, as they are stored."""
    recent_shares: Matrix
    """(n, n) the normalized `recent` signal at the time of the fit."""


def train_sequence_model(visits: Visits, site: SiteFeatures, page_ids: Indices) -> SequenceParameters | None:
    """Return None if too few steps have a long history, or lie within the vocabulary."""
    visits = keep_recent_views(visits)
    long_step_count = np.maximum(np.diff(visits.starts) - 1 - MERGED_PAGE_COUNT, 0).sum()
    if long_step_count < max(MIN_LONG_STEPS, MIN_LONG_SHARE * (len(visits.pages) - len(visits))):
        return None
    view_counts = np.bincount(visits.pages[visits.pages != GAP], minlength=visits.page_count)
    vocabulary = np.sort(np.argsort(-view_counts, kind="stable")[:VOCABULARY_SIZE])
    # GAP and the pages outside the vocabulary share one more index.
    indices = np.full(visits.page_count + 1, len(vocabulary), np.int16)
    indices[vocabulary] = np.arange(len(vocabulary))
    is_known = indices[visits.pages] < len(vocabulary)
    sources, targets = find_training_steps(visits, site.is_item, MAX_STEPS_PER_VISIT)
    is_usable = is_known[sources] & is_known[targets]
    sources, targets = sources[is_usable], targets[is_usable]
    if len(sources) < MIN_LONG_STEPS:
        return None

    rng = np.random.default_rng(0)
    inputs = rng.normal(0, 0.05, (len(CHANNELS), len(vocabulary) + 1, HIDDEN_SIZE)).astype(np.float32)
    outputs = rng.normal(0, 0.05, (len(vocabulary), HIDDEN_SIZE + 1)).astype(np.float32)
    mean_squares, weights = [np.zeros_like(inputs), np.zeros_like(outputs)], get_view_weights(visits)
    batches = list(_iter_batches(len(sources), rng))[-MAX_UPDATES:]
    for update, batch in enumerate(batches):
        histories = indices[get_histories(visits, sources[batch], CONTEXT_LENGTH)]
        next_pages = indices[visits.pages[targets[batch]]]
        gradients = compute_gradients(inputs, outputs, histories, next_pages, weights[targets[batch]])
        rate = LEARNING_RATE * min(1, 2 * (1 - update / len(batches)))
        # RMSProp with decoupled weight decay.
        for values, gradient, mean_square in zip((inputs, outputs), gradients, mean_squares, strict=True):
            mean_square += 0.01 * (gradient * gradient - mean_square)
            values *= 1 - rate * WEIGHT_DECAY
            values -= rate * gradient / (np.sqrt(mean_square / (1 - 0.99 ** (update + 1))) + 0.01)
    recent_shares = normalize_rows(site.recent[vocabulary])[:, vocabulary]
    return SequenceParameters(page_ids[vocabulary], quantize_embeddings(inputs, outputs), recent_shares)


def _iter_batches(step_count: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Yield shuffled batches. Newer steps tend to come later in an epoch, and so weigh more."""
    for _ in range(MAX_EPOCHS):
        order = np.argsort(rng.random(step_count) + np.linspace(0, 0.5, step_count))
        yield from np.array_split(order, -(-step_count // BATCH_SIZE))


def compute_logits(inputs: Floats, outputs: Floats, histories: Indices) -> tuple[Matrix, Floats, Floats]:
    """Return the sparse input, the activations and the (steps, n) logits."""
    channels, distances, weights = _INPUT_TERMS
    page_count, pages = len(outputs), histories[:, distances]
    values = (weights / sequence.WEIGHT_SCALE).astype(np.float32) * (pages < page_count)
    columns = pages + channels * (page_count + 1)
    starts = np.arange(len(pages) + 1, dtype=np.int32) * len(distances)
    encoded = csr_array((values.ravel(), columns.ravel(), starts), (len(pages), inputs.size // HIDDEN_SIZE))
    encoded.eliminate_zeros()
    hidden = np.full((len(pages), HIDDEN_SIZE + 1), sequence.BIAS_ACTIVATION, np.float32)
    np.maximum(encoded @ inputs.reshape(-1, HIDDEN_SIZE), 0, out=hidden[:, :-1])
    return encoded, hidden, hidden @ outputs.T


def compute_gradients(
    inputs: Floats, outputs: Floats, histories: Indices, next_pages: Indices, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the gradients of the weighted cross-entropy, with a softmax over the unseen pages."""
    encoded, hidden, logits = compute_logits(inputs, outputs, histories)
    steps, distances = np.nonzero(histories < len(outputs))
    # The lower bound avoids subnormal numbers, which are slow.
    errors = np.exp(logits.clip(-25, 35, out=logits), out=logits)
    errors[steps, histories[steps, distances]] = 0
    errors *= (weights / errors.sum(axis=1))[:, None]
    errors[np.arange(len(errors)), next_pages] -= weights
    hidden_gradients = (errors @ outputs[:, :-1]) * (hidden[:, :-1] > 0)
    return (encoded.T @ hidden_gradients).reshape(inputs.shape), errors.T @ hidden


def quantize_embeddings(inputs: Floats, outputs: Floats) -> NDArray[np.uint8]:
    scaled = np.r_[outputs.ravel() * sequence.OUTPUT_SCALE, inputs[:, :-1].ravel() * sequence.INPUT_SCALE]
    return np.asarray(np.rint(scaled + sequence.BYTE_OFFSET).clip(0, 255), np.uint8)


def select_sources(
    parameters: SequenceParameters, site: SiteFeatures, page_ids: Indices
) -> NDArray[np.bool_]:
    """Return an (n,) mask of the pages whose lists the model ranks.

    The model knows only its vocabulary and is not updated between fits, so the blend keeps a page that has
    few steps, leads outside the vocabulary, promotes a new page, or whose next pages have changed.
    """
    pages = np.searchsorted(page_ids[:-1], parameters.page_ids)
    is_present = page_ids[pages] == parameters.page_ids
    to_site = csr_array(
        (is_present.astype(np.float32), pages, np.arange(len(pages) + 1)), (len(pages), len(page_ids))
    )
    shares = normalize_rows(site.recent[pages])
    max_changes = abs(shares - parameters.recent_shares @ to_site).max(axis=1).toarray()
    return np.asarray(
        is_present
        & (site.onward[pages].sum(axis=1) >= MIN_SOURCE_STEPS)
        & ((shares @ to_site.T).sum(axis=1) >= MIN_COVERAGE)
        & (max_changes <= MAX_SHARE_CHANGE)
        & ~site.drifted[pages]
        & (site.promoted_pages[pages] == GAP)
    )


def pack_sequence_model(parameters: SequenceParameters, site: SiteFeatures, page_ids: Indices) -> bytes:
    """`page_ids` is (size,), in ascending order. Pages may have come and gone since the fit."""
    sections = (
        parameters.page_ids.astype("<i4"),
        select_sources(parameters, site, page_ids),
        parameters.embeddings,
    )
    return sequence.HEADER.pack(len(parameters.page_ids)) + b"".join(
        section.tobytes() for section in sections
    )
