from recommender import database
from recommender.models.visits import Visit


def test_insert_rows_preserves_text_bytes_and_nulls(db):
    text, pages = "tab\t line\n return\r \\N \\. %s é", database.pack_integers([0, 92, 2**31 - 1])
    columns = ["site", "day", "started", "pages", "seconds", "from_recommendation", "live", "checksum"]
    database.insert_rows(
        Visit, columns, [(text, 1, 2, pages, b"", b"", True, checksum) for checksum in (None, 7)]
    )
    stored = [
        (visit.site, database.unpack_integers(visit.pages), visit.live, visit.checksum)
        for visit in Visit.objects.order_by("id")
    ]
    assert stored == [(text, (0, 92, 2**31 - 1), True, checksum) for checksum in (None, 7)]
