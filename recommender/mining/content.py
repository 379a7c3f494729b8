"""Finds each page's most similar pages, by sparse TF-IDF over its words, its title and its links."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, eye_array, hstack

from recommender.mining.sparse import (
    Indices,
    Matrix,
    filter_entries,
    get_row_indices,
    keep_top_entries,
    stack_row_blocks,
)
from recommender.mining.terms import count_trigrams, count_words

SIMILAR_PAGE_COUNT = 16
TERM_FREQUENCY_EXPONENT = 0.75
TITLE_WORD_WEIGHT = 0.3
"""The title's unit vector is added to the text's with this weight, so a mention of a title counts more."""
TRIGRAM_WEIGHT, LINK_WEIGHT = 0.25, 0.1
"""The weights of the cosines of the titles' character trigrams and of the links, relative to the words'."""
LINKED_BOOST = 0.3
"""The relative increase in similarity to a page that the source's main content links to."""
CROSS_SECTION_FACTOR = 0.3
"""Scales the similarity between sections, so that a post's nearest pages are mostly posts."""
MIN_STRONG_SIMILARITY, _ALWAYS_STRONG_SIMILARITY = 0.02, 0.15
"""A strong match exceeds the source's mean similarity to all pages by the first, or reaches the second."""
_MAX_SIMILARITY = ((1 + TITLE_WORD_WEIGHT) ** 2 + TRIGRAM_WEIGHT + LINK_WEIGHT) * (1 + LINKED_BOOST)
MAX_CHARACTERS, MAX_TERMS, MAX_PRODUCTS = 30_000_000, 1_200_000, 20_000_000
"""A site's budgets of characters read, terms kept and multiplications. On a larger site each page gets a
smaller share, down to a minimum, so the cost is at worst linear in pages."""


def compute_text_limit(page_count: int) -> int:
    """Return the number of characters to read of each page, where `page_count` pages have text."""
    return min(max(MAX_CHARACTERS // max(page_count, 1), 400), 20_000)


def compute_similarities(
    titles: Sequence[str],
    texts: Sequence[str],
    links: Matrix | None,
    is_target: NDArray[np.bool_],
    language: Indices,
    sections: Indices | None = None,
) -> Matrix:
    """Return the (size, size) similarities, up to 1, from each page to its nearest targets.

    Each row is scaled so that its strong matches are those of MIN_STRONG_SIMILARITY or more.
    `sections` is (size,), with equal values for pages of one kind, such as blog posts.
    """
    size = len(texts)
    # A page of unknown language counts as being in the commonest one.
    assumed_language = np.where(language > 0, language, np.bincount(language, language > 0).argmax())
    vectors = _build_vectors(titles, texts, links, assumed_language)
    vectors = keep_top_entries(vectors, min(max(MAX_TERMS // size, 16), 300))
    # An inverted index that keeps, for each term, only the pages in which it weighs most.
    postings = filter_entries(vectors, is_target[get_row_indices(vectors)]).T.tocsr()
    postings = keep_top_entries(postings, max(MAX_PRODUCTS // max(vectors.nnz, 1), 16))

    def select_neighbors(products: Matrix, start: int = 0) -> Matrix:
        sources, targets = get_row_indices(products) + start, products.indices
        is_compatible = assumed_language[sources] == assumed_language[targets]
        is_compatible |= (language[sources] == 0) | (language[targets] == 0)
        is_allowed = is_compatible & is_target[targets] & (sources != targets)
        return keep_top_entries(filter_entries(products, is_allowed), SIMILAR_PAGE_COUNT)

    def multiply_block(rows: slice) -> Matrix:
        products = vectors[rows] @ postings
        if links is not None:
            products = products + products.multiply(links[rows]) * np.float32(LINKED_BOOST)
        if sections is not None:
            source_sections = np.repeat(sections[rows], np.diff(products.indptr))
            products.data[source_sections != sections[products.indices]] *= CROSS_SECTION_FACTOR
        return select_neighbors(products, rows.start)

    costs = vectors.astype(np.bool_) @ np.diff(postings.indptr) + 1
    similarities = stack_row_blocks(multiply_block, costs)
    # A page that is in none of the truncated postings is still similar to its own neighbors.
    reverse = similarities.T.tocsr() * np.float32(1 / (1 + LINKED_BOOST))
    similarities = select_neighbors(similarities.maximum(reverse))
    # Common words alone make any two pages somewhat similar, by an amount that depends on the site.
    totals = vectors @ vectors.sum(axis=0) - vectors.power(2).sum(axis=1)
    means = totals / np.maximum(np.bincount(assumed_language)[assumed_language] - 1, 1) / _MAX_SIMILARITY
    thresholds = np.minimum(means + MIN_STRONG_SIMILARITY, _ALWAYS_STRONG_SIMILARITY)
    similarities.data *= (MIN_STRONG_SIMILARITY / _MAX_SIMILARITY / thresholds)[get_row_indices(similarities)]
    return similarities


def _build_vectors(
    titles: Sequence[str], texts: Sequence[str], links: Matrix | None, language: Indices
) -> Matrix:
    """Return one row for each page, such that the product of two rows is their similarity."""
    size, text_limit = len(texts), compute_text_limit(sum(map(bool, texts)))
    texts = [f"{title} {text[:text_limit]}" for title, text in zip(titles, texts, strict=True)]
    lengths = np.array([len(text) for text in texts])
    column_count = min(int(lengths.sum()) * 16 + 1, 2**22 - 3)
    corpus_sizes = np.bincount(language)[language]

    def count_terms(count: Callable[[Sequence[str], Indices, int], Matrix], strings: Sequence[str]) -> Matrix:
        return stack_row_blocks(lambda rows: count(strings[rows], language[rows], column_count), lengths)

    def compute_vectors(counts: Matrix, weight: float, title_counts: Matrix | None = None) -> Matrix:
        document_counts = np.bincount(counts.indices, minlength=counts.shape[1])
        vectors = _compute_tf_idf(counts, document_counts, corpus_sizes)
        if title_counts is not None:
            title_vectors = _compute_tf_idf(title_counts, document_counts, corpus_sizes)
            vectors = vectors + title_vectors * np.float32(TITLE_WORD_WEIGHT)
        # A term that only one page has cannot contribute to a product.
        return csr_array(vectors[:, document_counts > 1] * np.float32(weight**0.5))

    parts = [
        compute_vectors(count_terms(count_words, texts), 1, count_terms(count_words, titles)),
        compute_vectors(count_terms(count_trigrams, titles), TRIGRAM_WEIGHT),
    ]
    if links is not None and links.nnz:
        # A page counts as linking to itself, so that a link also makes its two ends similar.
        parts.append(compute_vectors(csr_array(links + eye_array(size, format="csr")).sign(), LINK_WEIGHT))
    return csr_array(hstack(parts, format="csr"))


def _compute_tf_idf(counts: Matrix, document_counts: Indices, corpus_sizes: Indices) -> Matrix:
    """Return unit rows. `corpus_sizes` has the number of pages in each row's language."""
    ratios = corpus_sizes[get_row_indices(counts)] / document_counts[counts.indices]
    weights = (counts.data**TERM_FREQUENCY_EXPONENT * (1 + np.log(np.maximum(ratios, 1)))).astype(np.float32)
    vectors = csr_array((weights, counts.indices, counts.indptr), shape=counts.shape)
    scales = np.maximum(vectors.power(2).sum(axis=1), np.float32(1e-12)) ** np.float32(-0.5)
    return csr_array(diags_array(scales) @ vectors)
