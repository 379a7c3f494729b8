import gzip
import io
import itertools
import json
import os
import sys
import threading
import time
from urllib.parse import quote

import pytest
from django.core.management import CommandError, call_command

from recommender.importing.readers import MAX_LINE_LENGTH
from recommender.importing.tables import TableParser
from recommender.models.pages import Host, Page, Status
from recommender.models.visits import Visit
from tests.importing.conftest import BROWSER, NOON, format_line, format_visit, get_timed_visits, get_visits

LOCAL = "05/Mar/2024:13:00:{s:02} +0100"
REQUEST = f'[{LOCAL}] "GET {{path}} HTTP/1.1" 200 512'
COMBINED = f'{REQUEST} "https://example.com/" "{BROWSER}"'
ISO = "2024-03-05T12:00:{s:02}"


def make_caddy_formatter(**headers):
    def write(ip, path, s):
        sent = {"User-Agent": [BROWSER]} | {
            name.replace("_", "-"): [value] for name, value in headers.items()
        }
        request = {
            "remote_ip": "10.0.0.1",
            "client_ip": ip,
            "method": "GET",
            "host": "example.com",
            "uri": path,
        }
        response_headers = {"Content-Type": ["text/html; charset=utf-8"]}
        return json.dumps(
            {
                "ts": NOON + s + 0.5,
                "request": request | {"headers": sent},
                "status": 200,
                "resp_headers": response_headers,
            }
        )

    return write


def make_json_formatter(**entry):
    return lambda **values: json.dumps({key: value.format(**values) for key, value in entry.items()})


# ruff: noqa: E501
FORMATS = {
    "common": ("", f"{{ip}} - - {REQUEST}".format),
    "combined": ("", f"{{ip}} - frank {COMBINED}".format),
    "user with a space": ("", f"{{ip}} - frank {{s}} smith {COMBINED}".format),
    "empty user": ("", f'{{ip}} - "" {COMBINED}'.format),
    "virtual host": ("", f"www.example.com:443 {{ip}} - - {COMBINED}".format),
    "common, virtual host": ("", f"example.com {{ip}} - - {REQUEST}".format),
    "trailing fields": ("", f'{{ip}} - - {COMBINED} 0.0{{s}} "10.0.0.{{s}}:8000" "-"'.format),
    "forwarded first": ("", f"{{ip}}, 10.0.0.{{s}} - - {COMBINED}".format),
    "forwarded last": ("", f'10.0.0.1 - - {COMBINED} "{{ip}}, 10.0.0.{{s}}"'.format),
    "forwarded, common": ("", f'10.0.0.1 - - {REQUEST} "{{ip}}"'.format),
    "escaped quotes": ("", f'{{ip}} - - {REQUEST} "/?q=\\"日本\\"" "{BROWSER} \\"x\\""'.format),
    "docker prefix": ("", f"web-1  | {{ip}} - - {COMBINED}".format),
    "after start-up noise": ("[INFO] Starting gunicorn\n", f"{{ip}} - - {COMBINED}".format),
    "iis": (
        "#Software: IIS\n#Fields: date time cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) cs(Cookie) sc-status\n",
        f'2024-03-05 12:00:{{s:02}} GET {{path}} a=1 {{ip}} {BROWSER.replace(" ", "+")} "a=1; b=2" 200'.format,
    ),
    "cloudfront": (
        "#Fields: date time x-edge-location c-ip cs-method cs(Host) cs-uri-stem sc-status cs(User-Agent) x-host-header\n",
        f"2024-03-05\t12:00:{{s:02}}\tLHR\t{{ip}}\tGET\td1.cloudfront.net\t{{path}}\t200\t{quote(quote(BROWSER))}\texample.com".format,
    ),
    "load balancer": (
        "",
        f'h2 {ISO}.5Z app/lb/1 {{ip}}:50{{s}} 10.0.0.1:80 0.0 0.1 0.0 200 200 9 99 "GET https://example.com:443{{path}} HTTP/2.0" "{BROWSER}" TLS'.format,
    ),
    "caddy": ("", make_caddy_formatter(Sec_Fetch_Dest="document")),
    "traefik": (
        "",
        make_json_formatter(
            ClientHost="{ip}",
            StartUTC=f"{ISO}.123456789Z",
            RequestMethod="GET",
            RequestPath="{path}",
            DownstreamStatus="200",
            RequestHost="example.com",
        ),
    ),
    "nginx json": (
        "",
        make_json_formatter(
            remote_addr="10.0.0.1",
            http_x_forwarded_for="{ip}",
            time_local=LOCAL,
            request="GET {path} HTTP/1.1",
            status="200",
            http_user_agent=BROWSER,
        ),
    ),
    "short json": (
        "",
        make_json_formatter(ip="{ip}", date=f"{ISO}+00:00", path="{path}", status="200", user_agent=BROWSER),
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_visits(run_import, configure, name):
    configure(SITE_URL="https://example.com")
    head, write = FORMATS[name]
    views = [
        ("203.0.113.1", "/a/", 1),
        ("2001:db8::7", "/b/", 2),
        ("203.0.113.1", "/c/", 3),
        ("2001:db8::7", "/a/", 4),
    ]
    run_import(head + "".join(write(ip=ip, path=path, s=second) + "\n" for ip, path, second in views))
    assert get_timed_visits() == [[(1, "/a/"), (3, "/c/")], [(2, "/b/"), (4, "/a/")]]


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (format_line("/x/", 5, method="POST"), "not a GET"),
        (format_line("/x/", 5, status=302), "not answered"),
        (format_line("/x/", 5, agent="Mozilla/5.0 (compatible; bingbot/2.0)"), "a bot"),
        (format_line("/x/", 5, agent="-"), "a bot"),
        (format_line("/logo.PNG?v=2", 5, status=304), "an asset"),
        (format_line("/static/page", 5), "an asset"),
        (format_line("/blog/feed/", 5), "an asset"),
        (format_line("/api/v1/items/", 5), "an asset"),
        (format_line("/secret/1/", 5), "the admin or EXCLUDE"),
        (format_line("/admin/auth/", 5), "the admin or EXCLUDE"),
        (format_line("//elsewhere.example/", 5), "a URL that cannot"),
        (format_line("/x/", 5)[:-20] + "\n", "unreadable"),
        (format_line("/x/", 5).replace("05/Mar", "31/Feb"), "unreadable"),
        (format_line("/x/", 5).replace(":05 ", ":65 "), "unreadable"),
    ],
)
def test_what_is_no_page_view_is_skipped_and_counted(run_import, configure, request_, reason):
    configure(EXCLUDE=["^/secret/"])
    assert f"1 skipped: {reason}" in run_import(format_visit("ab") + request_)
    assert get_visits() == ["ab"]


@pytest.mark.parametrize(
    "header", [{"Sec_Gpc": "1"}, {"Sec_Purpose": "prefetch"}, {"Sec_Fetch_Dest": "iframe"}]
)
def test_headers_in_the_log_count_as_they_do_live(run_import, header):
    lines = [
        write(ip="192.0.2.1", path=f"/{page}/", s=s)
        for s, (page, write) in enumerate(
            zip(
                "abc",
                [make_caddy_formatter(), make_caddy_formatter(**header), make_caddy_formatter()],
                strict=True,
            )
        )
    ]
    run_import("\n".join(lines))
    assert get_visits() == ["ac"]


def test_a_visitor_cannot_make_a_log_look_like_csv(run_import):
    run_import(format_visit("ab", agent=f"{BROWSER},visit,path,"))
    assert get_visits() == ["ab"]


def test_a_known_page_is_not_taken_for_an_asset(run_import):
    Page.objects.create(path="/Node.js", status=Status.PUBLIC)
    run_import(format_line("/Node.js") + format_line("/app.js", 1) + format_line("/v1.2", 2, status=304))
    assert get_visits() == ["Node.jsv1.2"]


def test_paths_take_their_stored_form(run_import, configure):
    configure(QUERY_PARAMETERS=["id"])
    run_import(
        format_line(r"/caf\xC3\xA9?utm=1") + format_line("/café", 1) + format_line("/item?x=1&id=7", 2)
    )
    assert get_timed_visits() == [[(0, "/caf%C3%A9"), (2, "/item?id=7")]]


def test_visits_end_by_idle_time_and_run_across_files(run_import):
    run_import(
        format_visit("cd", 1810) + format_visit("ef", 3621),
        format_visit("ab"),
        format_visit("xy", 5, agent=BROWSER + " Mobile"),
        compressed=True,
    )
    assert get_visits() == ["abcd", "xy", "ef"]


def test_summary_accounts_for_every_visit(run_import, configure):
    configure(WINDOW_DAYS=1)
    others = "".join(format_visit("ab", address=f"10.0.0.{n}") for n in range(100))
    summary = run_import(
        format_visit("ab" * 501, address="192.0.2.1")
        + others
        + format_visit("a")
        + "junk\n"
        + format_visit("cd", -86_400)
    )
    for text in (
        "Lines read: 1,206",
        "line 1204",
        "made: 103",
        "1 left out: too long",
        "1 left out: one page",
        "1 left out: outside",
        "stored: 100",
    ):
        assert text in summary
    assert set(Page.objects.values_list("path", "status")) == {("/a/", "unfound"), ("/b/", "unfound")}


def test_dry_run_counts_the_same_and_stores_nothing(run_import):
    run_import(format_visit("ab"))
    log = format_visit("abc") + format_visit("xy", address="192.0.2.1")
    dry = run_import(log, dry_run=True)
    assert (get_visits(), Page.objects.count()) == (["ab"], 2)
    assert run_import(log) in dry.replace("that would be ", "")


def test_hosts_go_to_their_sites(run_import, settings):
    settings.ALLOWED_HOSTS = ["example.com", "shop.example.com"]
    Host.objects.create(name="shop.example.com", site="shop.example.com")
    hosts = {"example.com": "ab", "shop.example.com": "ac", "other.example": "xy"}
    summary = run_import(
        "".join(format_visit(pages, address=f"{host} 192.0.2.1") for host, pages in hosts.items())
    )
    assert sorted(
        zip(Visit.objects.order_by("id").values_list("site", flat=True), get_visits(), strict=True)
    ) == [("", "ab"), ("shop.example.com", "ac")]
    assert Page.objects.filter(path="/a/").count() == 2
    assert "Hosts left out: other.example" in summary


def test_most_requested_host_is_the_default_site(run_import):
    run_import(
        format_visit("abc", address="example.com 192.0.2.1")
        + format_visit("xy", address="other.example 192.0.2.1")
    )
    assert get_visits() == ["abc"]


def test_invalid_utf8_skips_only_its_line(run_import):
    log = format_visit("abc").encode().replace(b"/b/", b"/\xff/").replace(b'"-"', b'"\xe9"')
    assert "line 2" in run_import(log)
    assert get_visits() == ["ac"]


def test_standard_input_may_be_gzipped(db, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(format_visit("ab").encode())))
    )
    call_command("recommender_import", "-", verbosity=0)
    assert get_visits() == ["ab"]


TOMORROW = int(time.time()) + 86_400 - NOON
SMALL_PROXY = "".join(format_line("/a/", n, "10.0.0.1", f"{BROWSER} {n % 5}") for n in range(40))
POOL = "".join(format_line("/a/", n, f"10.0.0.{n % 3}", f"{BROWSER} {n % 60}") for n in range(300))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(format_visit("abcd" * 30, address="10.0.0.1"), "one client address", id="proxy"),
        pytest.param(SMALL_PROXY, "many user agents share", id="small proxy"),
        pytest.param(POOL, "many user agents share", id="proxies"),
        pytest.param(format_visit("ab") + format_line("/c/", TOMORROW), "line 3: .* future", id="future"),
        pytest.param(format_visit("ab") + "x" * (MAX_LINE_LENGTH + 1), "line 3 is longer", id="long line"),
        pytest.param(
            gzip.compress(format_line("/a.css").encode() * 8000) * 20, "expands more than", id="bomb"
        ),
        pytest.param(gzip.compress(format_visit("abc").encode())[:-9], "cut short", id="cut gzip"),
        pytest.param(format_visit("ab").encode("utf-16"), "UTF-16", id="utf-16"),
        pytest.param("\nDear diary\n", "line 2 is not from an access log", id="prose"),
        pytest.param("#Fields: date time\n", "lacks the client's address", id="w3c"),
    ],
)
def test_a_refused_import_stores_nothing(run_import, content, message):
    with pytest.raises(CommandError, match=message):
        run_import(format_visit("xy", address="192.0.2.1"), content)
    assert not Visit.objects.exists()
    assert not Page.objects.exists()


@pytest.mark.parametrize("browsers", [1, 2])
def test_small_single_ip_log_is_imported(run_import, browsers):
    run_import("".join(format_visit("abcd" * 10, agent=f"{BROWSER} {n}") for n in range(browsers)))
    assert get_visits() == ["abcd" * 10] * browsers


def test_a_gzip_bomb_is_refused_before_its_lines_are_parsed(run_import, monkeypatch):
    monkeypatch.delattr(TableParser, "iter_batches")
    with pytest.raises(CommandError, match="expands more than"):
        run_import(b"visit,path\n" + b"1,/a\n" * 1_000_000, compressed=True)


@pytest.mark.parametrize("nul_count", [50, 10_000_000])
def test_leading_nul_bytes_are_ignored(run_import, nul_count):
    run_import("\0" * nul_count + format_visit("ab"))
    assert get_visits() == ["ab"]


def test_a_named_pipe(db, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(format_visit("ab").encode())])
    writer.start()
    call_command("recommender_import", str(pipe), verbosity=0)
    writer.join()
    assert get_visits() == ["ab"]


def test_one_address_is_one_client_however_it_is_written(run_import):
    heads = ["203.0.113.1 - -", "203.0.113.1 - frank", "203.0.113.1:5000 - -", "localhost 203.0.113.1 - -"]
    log = [format_line(f"/{'abcd'[n]}/", n).replace("203.0.113.1 - -", head) for n, head in enumerate(heads)]
    log += [
        format_line("/f/", 6, "10.0.0.1").replace("\n", ' "203.0.113.1"\n'),
        format_line("/g/", 7).replace("\n", ' "-"\n'),
    ]
    log += [
        format_line("/h/", 8, "203.0.113.1, 10.0.0.1"),
        format_line("/i/", 9, "web-1 | localhost 203.0.113.1"),
    ]
    run_import(
        "".join(log),
        make_caddy_formatter()(ip="203.0.113.1", path="/e/", s=5).replace("example.com", "localhost"),
    )
    assert get_visits() == ["abcdefghi"]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(0, "/z/", "-"), (0, "/m/", "/z/"), (0, "/a/", "/m/")], "zma"),
        ([(0, "/m/", "-"), (5, "/z/", "/m/"), (5, "/m/", "/z/")], "mzm"),
        ([(0, "/z/", "-"), (5, "/z/", "-"), (5, "/a/", "/z/")], "za"),
        ([(0, "/z/", "/"), (0, "/", "/z/"), (5, "/a/", "/")], "za"),
        ([(0, "/z/", "-"), (0, "/a/", "-")], "az"),
    ],
)
def test_referrers_order_the_views_of_one_second(run_import, steps, expected):
    log = [
        format_line(path, second, referrer=f"https://example.com{source}?x=1")
        for second, path, source in steps
    ]
    for shuffled in itertools.permutations(log):
        Visit.objects.all().delete()
        run_import("".join(shuffled[:2]), "".join(shuffled[1:]))
        assert get_visits() == [expected]
        assert (get_timed_visits()[0][0][1] == "/z/") == expected.startswith("z")


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("#Fields: date time c-ip cs-uri-stem sc-status cs(Referer)\n", "2024-03-05 12:00:00 ::2 %s 200 %s"),
        ("", '{"ip": "::2", "time": 1709640000, "path": "%s", "status": 200, "http_referer": "%s"}'),
    ],
)
def test_other_formats_have_referrers_too(run_import, head, row):
    run_import(f"{head}{row % ('/z/', '-')}\n{row % ('/a/', 'https://example.com/z/')}\n")
    assert get_visits() == ["za"]


def test_a_missing_file_is_named(db):
    with pytest.raises(CommandError, match=r"nowhere\.log: cannot be read"):
        call_command("recommender_import", "nowhere.log")
