"""The stages that process blocks of source pages: find max_T, then build and store each page's lists."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import call

import numpy as np

from recommender.mining import packing, rules
from recommender.mining.sequence import pack_sequence_model
from recommender.mining.sparse import Indices, map_threaded
from recommender.mining.visits import GAP
from recommender.models.runs import RecommendationList
from recommender.pipeline import link_audit, list_storage
from recommender.pipeline.context import RunContext, SiteResult
from recommender.pipeline.list_storage import ListRow, build_rows
from recommender.pipeline.planning import Plan, SitePlan
from recommender.pipeline.stages.preparation import PreparedSite
from recommender.ranking.scored_lists import get_site_list_id

CHUNK_PAGES = 1500
Kind = RecommendationList.Kind


@dataclass(frozen=True)
class SourceBlock:
    site: SitePlan
    index: int


@dataclass(frozen=True)
class TransitiveResult(SiteResult):
    max_transitive: int


@dataclass(frozen=True)
class RankResult(SiteResult):
    statistics: dict[str, int]
    unlinked_rules: list[link_audit.UnlinkedRule]


@dataclass(frozen=True)
class ListChunk:
    rows: list[ListRow]
    statistics: dict[str, int] = field(default_factory=dict)
    unlinked_rules: list[link_audit.UnlinkedRule] = field(default_factory=list)


class BlockInputs:
    """The earlier stages' results for one block of source pages."""

    def __init__(self, context: RunContext, block: SourceBlock) -> None:
        self.context, self.site = context, block.site
        (self.prepared,) = context.get_results(PreparedSite, block.site)
        self.graph = context.store.get(self.prepared.graph)
        self.snapshot = context.store.get(block.site.snapshot)
        self.ids = self.snapshot.page_index.ids
        self.sources = np.array_split(np.arange(len(self.ids)), context.plan.block_count)[block.index]


type ChunkBuilders = Iterator[Callable[[], ListChunk]]


def list_source_blocks(plan: Plan) -> list[SourceBlock]:
    return [SourceBlock(site, index) for site in plan.sites for index in range(plan.block_count)]


def find_max_transitive(context: RunContext, block: SourceBlock) -> TransitiveResult:
    inputs = BlockInputs(context, block)
    return TransitiveResult(
        block.site.name, rules.compute_max_transitive(inputs.graph.direct, inputs.sources)
    )


def get_max_transitive(context: RunContext, site: SitePlan) -> int:
    return max(result.max_transitive for result in context.get_results(TransitiveResult, site))


def rank_sources(context: RunContext, block: SourceBlock) -> RankResult:
    inputs = BlockInputs(context, block)
    writer = list_storage.ListWriter(context.run_id, context.lease, inputs.ids[inputs.sources].tolist())
    statistics, finished_pages = Counter[str](), 0
    unlinked_rules: list[link_audit.UnlinkedRule] = []
    for chunk in map_threaded(call, (builder for producer in LIST_PRODUCERS for builder in producer(inputs))):
        writer.write(chunk.rows)
        statistics.update(chunk.statistics)
        if chunk.unlinked_rules:
            unlinked_rules = link_audit.select_strongest_rules(unlinked_rules + chunk.unlinked_rules)
        finished_pages += len({page_id for page_id, _, _, _ in chunk.rows})
        context.report_progress(finished_pages / (len(LIST_PRODUCERS) * len(inputs.sources)))
    writer.flush()
    if block.index == 0:
        _write_sequence_model(inputs)
    return RankResult(block.site.name, {**statistics, "lists_written": writer.written_count}, unlinked_rules)


def _write_sequence_model(inputs: BlockInputs) -> None:
    context, site_id = inputs.context, get_site_list_id(inputs.site.name)
    parameters = context.store.get(inputs.prepared.fit).sequence
    features = context.store.get(inputs.prepared.features)
    data = pack_sequence_model(parameters, features, inputs.ids) if parameters else b""
    rows = build_rows(Kind.SEQUENCE, np.array([site_id]), [data])
    list_storage.write_lists(context.run_id, context.lease, rows)


def _split_chunks(sources: Indices) -> list[Indices]:
    return [sources[start : start + CHUNK_PAGES] for start in range(0, len(sources), CHUNK_PAGES)]


def produce_graph_lists(inputs: BlockInputs) -> ChunkBuilders:
    graph, ids = inputs.graph, inputs.ids

    def build_chunk(sources: Indices) -> ListChunk:
        direct = list_storage.pack_direct_rules(graph.direct[sources], graph.visit_counts[sources], ids)
        steps = list_storage.pack_steps(graph.outgoing_steps[sources], graph.incoming_steps[sources], ids)
        trails = list_storage.pack_page_ids(graph.onward_trails[sources], ids)
        packed = {Kind.DIRECT: direct, Kind.STEPS: steps, Kind.TRAIL: trails}
        return ListChunk([row for kind in packed for row in build_rows(kind, ids[sources], packed[kind])])

    return (partial(build_chunk, sources) for sources in _split_chunks(inputs.sources))


def produce_rule_lists(inputs: BlockInputs) -> ChunkBuilders:
    context, graph, ids = inputs.context, inputs.graph, inputs.ids
    max_transitive, thresholds = get_max_transitive(context, inputs.site), context.plan.rule_thresholds
    content = context.store.get(inputs.prepared.content.content)

    def build_chunk(sources: Indices) -> ListChunk:
        mined = rules.compute_complex_rules(graph.direct, sources, max_transitive, thresholds)
        return ListChunk(
            build_rows(Kind.RULES, ids[sources], list_storage.pack_rules(mined, ids)),
            mined.statistics | {"stored_rules": len(mined.targets)},
            link_audit.find_unlinked_rules(mined, inputs.snapshot, content, graph.visit_counts),
        )

    return (partial(build_chunk, sources) for sources in rules.split_sources(graph.direct, inputs.sources))


def produce_blend_lists(inputs: BlockInputs) -> ChunkBuilders:
    features, ids = inputs.context.store.get(inputs.prepared.features), inputs.ids
    fit, previous = inputs.context.store.get(inputs.prepared.fit), inputs.site.checkpoint
    is_refitted = previous is None or fit != inputs.context.store.get(previous.fit)
    is_stale = inputs.graph.is_stale | (features.promoted_pages != GAP) | is_refitted

    def build_chunk(sources: Indices) -> ListChunk:
        lists = packing.pack_page_lists(features, fit.result.model, sources, ids)
        return ListChunk(build_rows(Kind.BLEND, ids[sources], lists), {"blend_lists_made": len(sources)})

    return (
        partial(build_chunk, sources) for sources in _split_chunks(inputs.sources[is_stale[inputs.sources]])
    )


LIST_PRODUCERS = (produce_graph_lists, produce_rule_lists, produce_blend_lists)
"""Each may query the database, and returns functions that run on other threads and must not.

The blend is last, because its fit may still be running.
"""
