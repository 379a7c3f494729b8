"""Display names of the blend's features."""

from collections.abc import Mapping

from django.utils.translation import gettext_lazy as _

from recommender.dashboard import charts

FEATURE_LABELS = {
    "next": _("Next link"),
    "ahead": _("Further along"),
    "behind": _("Came before"),
    "pair": _("Last two pages"),
    "earlier": _("Earlier pages"),
    "direct": _("Direct rules"),
    "indirect": _("Indirect rules"),
    "recent": _("Recent visits"),
    "nearby": _("Nearby address"),
    "similar": _("Similar content"),
    "popular": _("Popularity"),
}


def build_feature_bars(shares: Mapping[str, float], min_share: float) -> list[charts.Bar]:
    """Build a bar for each feature whose share exceeds `min_share`, largest first."""
    ordered = sorted(shares.items(), key=lambda item: -item[1])
    return charts.build_bars(
        {str(FEATURE_LABELS.get(key, key)): share for key, share in ordered if share > min_share}
    )
