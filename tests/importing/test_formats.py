"""Presets, wrappers, format strings and forwarded addresses."""

# ruff: noqa: E501
import json
import random
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from django.core.management import CommandError

from tests.importing.conftest import BROWSER, NOON, format_line, format_visit, get_timed_visits, get_visits

VIEWS = [
    ("203.0.113.1", "/a/", 1),
    ("2001:db8::7", "/b/", 2),
    ("203.0.113.1", "/c/", 3),
    ("2001:db8::7", "/a/", 4),
]
EXPECTED = [[(1, "/a/"), (3, "/c/")], [(2, "/b/"), (4, "/a/")]]
REQUEST = '[LOCAL] "GET PATH HTTP/1.1" 200 512'
TAIL = f'{REQUEST} "-" "AGENT"'
COMBINED = f"IP - - {TAIL}"
CADDY = '{"request": {"remote_ip": "IP", "method": "GET", "host": "example.com", "uri": "PATH", "headers": {"Cookie": [], "User-Agent": ["AGENT"]}}, "status": 200}'
HEROKU = 'at=info method=GET path="PATH" host=example.com request_id=1 fwd="IP" dyno=web.1 connect=0ms service=9ms status=200 bytes=5 protocol=https'


def render_log(template):
    lines = []
    for address, path, second in VIEWS:
        values = {
            "AGENT": BROWSER,
            "ENCODED": quote(BROWSER),
            "LOCAL": f"05/Mar/2024:13:00:0{second} +0100",
            "ISO": f"2024-03-05T12:00:0{second}",
            "CLOCK": f"12:00:0{second}",
            "UNIX": str(NOON + second),
            "PATH": path,
            "IP": address,
        }
        line = template
        for placeholder, value in values.items():
            line = line.replace(placeholder, value)
        lines.append(f"{line}\n")
    return "".join(lines)


def wrap_in_json(key, line):
    return json.dumps({key: f"{line}\n", "time": "2024-03-06T00:00:00Z"})


@pytest.fixture(autouse=True)
def _site_url(configure):
    configure(SITE_URL="https://example.com")


@pytest.mark.parametrize(
    "template",
    [
        COMBINED.replace("LOCAL", "ISO+00:00"),
        f'IP - - {REQUEST} "-" "-" 7 "web@docker" "http://172.18.0.3:8000" 9ms',
        f'IP - - {REQUEST} "-" "-"',
        "[pid: 11|app: 0|req: 1/1] IP () {40 vars in 700 bytes} [Tue Mar  5 CLOCK 2024] GET PATH => generated 5 bytes in 9 msecs via sendfile() (HTTP/1.1 200) 7 headers in 240 bytes (1 switches on core 0)",
        f"ISO.1+00:00 heroku[router]: {HEROKU}",
        f"241 <158>1 ISO.1+00:00 host heroku router - {HEROKU}",
        f"ISO.1+00:00 heroku[router]: {HEROKU}\nISO.2+00:00 app[web.1]: 10.1.2.3 - - {TAIL}",
        '[LOCAL] - 200, 200 200 - GET https example.com "PATH" [Client IP] [Length 5] [Gzip -] [Sent-to web] "AGENT" "-"',
        '[LOCAL] 200 - GET https example.com "PATH" [Client IP] [Length 5] [Gzip 1.5] "AGENT" "-"',
        'ISO.5Z my-lb IP:2817 10.0.0.1:80 0.1 0.1 0.1 200 200 0 29 "GET http://example.com:80PATH HTTP/1.1" "AGENT" - -',
        '{"ClientIp": "IP", "ClientRequestURI": "PATH", "ClientRequestUserAgent": "AGENT", "EdgeResponseStatus": 200, "EdgeStartTimestamp": UNIX000000000}',
        '{"@timestamp": "ISO.000Z", "host": {"name": "web-1"}, "agent": {"type": "filebeat"}, "source": {"ip": "IP"}, "url": {"original": "PATH"}, "http": {"request": {"method": "get"}, "response": {"status_code": 200}}, "user_agent": {"original": "AGENT"}, "event": {"dataset": "nginx.access"}}',
        '{"ip": "IP", "path": "PATH", "time": UNIX000000000.0}\n{"ip": ' + "[" * 20_000,
        '{"@timestamp": "ISOZ", "client.ip": "IP", "url.path": "PATH", "http.response.status_code": 200}',
        '{"httpRequest": {"requestMethod": "GET", "requestUrl": "https://example.comPATH", "status": 200, "userAgent": "AGENT", "remoteIp": "IP", "serverIp": "10.0.0.1"}, "timestamp": "ISO.1Z", "receiveTimestamp": "2024-03-06T00:00:00Z"}',
        '{"date": "2024-03-05", "time": "CLOCK", "x-edge-location": "LHR", "c-ip": "IP", "cs-method": "GET", "cs(Host)": "d1.cloudfront.net", "cs-uri-stem": "PATH", "sc-status": "200", "cs(User-Agent)": "ENCODED", "x-host-header": "example.com"}',
        '{"time": "LOCAL", "remote_ip": "IP", "request": "GET PATH HTTP/1.1", "response": 200, "agent": "AGENT"}',
        CADDY.replace("{", '{"session_id": "1", "ts": UNIX, ', 1).replace(
            '"User-Agent"', '"Sec-Fetch-Mode": ["navigate"], "Sec-Fetch-Dest": ["empty"], "User-Agent"'
        ),
        CADDY.replace("{", '{"level": "info", "msg": "started"}\n{"ts": UNIX.5, ', 1),
    ],
)
def test_known_formats_need_no_option(run_import, template):
    run_import(render_log(template))
    assert get_timed_visits() == EXPECTED


@pytest.mark.parametrize(
    "template",
    [
        wrap_in_json("log", COMBINED),
        wrap_in_json("log", CADDY.replace("{", '{"ts": UNIX, ', 1)),
        wrap_in_json("MESSAGE", COMBINED),
        f"ISO.123456789Z stdout F {COMBINED}",
        'ISO.1Z stdout P IP - - [LOCAL] "GET PATH HT\nISO.1Z stdout F TP/1.1" 200 512',
        f"Mar  5 CLOCK web-1 nginx: example.com {COMBINED}",
        f"Mar 05 CLOCK web-1 gunicorn[812]: {COMBINED}",
        f"<190>Mar  5 CLOCK web-1 nginx: {COMBINED}",
        f"ISO+0000 web-1 gunicorn[812]: {COMBINED}",
        f"<190>1 ISOZ web-1 nginx 812 - - {COMBINED}",
        f"2024/03/05 CLOCK.541\t\x1b[34mINFO\x1b[0m\thttp.log.access.log0\thandled request\t{CADDY}",
        f"/var/log/nginx/access.log.1:{COMBINED}",
        f"access.log:1207:example.com:443 {COMBINED}",
        f"web-1  | ISO.5Z {COMBINED}",
        f"[pod/web-5d8/nginx] {COMBINED}",
        f"pods/0.log:ISO.1Z stderr F {wrap_in_json('message', COMBINED)}",
        f"www.example.com:443 {COMBINED}",
    ],
)
def test_wrappers_are_removed(run_import, settings, template):
    settings.TIME_ZONE = "Asia/Tokyo"
    run_import(render_log(template))
    assert get_timed_visits() == EXPECTED


@pytest.mark.parametrize(
    "template",
    [
        f"10.0.0.9 (IP) - - {TAIL}",
        f"10.0.0.9 (IP, 10.0.0.8) - - {TAIL}",
        f"10.0.0.9 IP - - {TAIL}",
        f'10.0.0.9 "IP" - - {TAIL}',
        f"10.0.0.9 - [IP] - - {TAIL}",
        f"unknown, 192.168.0.4, IP, 10.0.0.9 - - {TAIL}",
        f"example.com 10.0.0.9 - - {TAIL} IP",
        f"10.0.0.9 - - {TAIL} 0.012 IP,10.0.0.8 10.0.0.7:8000",
        f'10.0.0.9 - - {TAIL} "[IP]:5012"',
        f'10.0.0.9 - - {TAIL} rt=0.1 xff="IP"',
        f'10.0.0.9 - - {TAIL} "for=IP;proto=https"',
        f'162.158.0.9 - - {TAIL} "IP"',
        f'198.51.100.9 - - {TAIL} "IP"',
        f'unix: - - {TAIL} "IP"',
        f"IP - - {TAIL} 198.51.100.9",
        f"IP - - {TAIL} 10.0.0.9",
    ],
)
def test_client_address_is_found_however_it_is_written(run_import, template):
    run_import(render_log(template))
    assert get_timed_visits() == EXPECTED


@pytest.mark.parametrize(
    ("format_string", "template"),
    [
        (
            "log_format main  '$remote_addr - $remote_user [$time_local] '  # it's the default\n"
            """    '"$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" '\n '$http_x_forwarded_for';""",
            f"10.0.0.9 - - {TAIL} IP, 10.0.0.8",
        ),
        (
            r'LogFormat "%v:%p %h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\"" vhost',
            f"example.com:443 {COMBINED}",
        ),
        (
            r"%a\t%{%Y-%m-%d %H:%M:%S}t.%{msec_frac}t\t%m\t%U%q\t%>s",
            "IP\t2024-03-05 CLOCK.123\tGET\tPATH?x=1\t200",
        ),
        (
            """access_log_format = '%({x-forwarded-for}i)s %(t)s %(m)s %(U)s %(s)s %(a)s %(D)s'""",
            "IP [LOCAL] GET PATH 200 AGENT 1532",
        ),
        ("%(addr) [%(ctime)] %(method) %(uri) %(status)", "IP [Tue Mar  5 CLOCK 2024] GET PATH 200"),
        (
            "$msec $remote_addr:$remote_port $scheme://$host$uri$is_args$args $status",
            "UNIX.250 IP:5012 https://example.comPATH?x=1 200",
        ),
        (
            """log_format json escape=json '{"t":"$time_iso8601","who":"$remote_addr",' '"q":"${request}","s":$status}';""",
            '{"t":"ISO+00:00","who":"IP","q":"GET PATH HTTP/2.0","s":200}',
        ),
        ("combined", COMBINED),
    ],
)
def test_format_is_pasted_as_it_is(run_import, format_string, template):
    run_import(render_log(template), format=format_string)
    assert get_timed_visits() == EXPECTED


def build_variables(rng, address, path, second):
    """Return the (nginx, Apache, gunicorn, value) of one request's fields."""
    moment = datetime.fromtimestamp(NOON + second, UTC)
    return [
        ("$remote_addr", "%h", "%(h)s", "10.0.0.1"),
        (
            "$http_x_forwarded_for",
            "%{X-Forwarded-For}i",
            "%({x-forwarded-for}i)s",
            address + rng.choice(["", ", 10.0.0.2"]),
        ),
        ("[$time_local]", "%t", "%(t)s", moment.strftime("[%d/%b/%Y:%H:%M:%S +0000]")),
        ("$request", "%r", "%(r)s", f"GET {path} HTTP/1.1"),
        ("$status", "%>s", "%(s)s", "200"),
        ("$http_user_agent", "%{User-Agent}i", "%(a)s", BROWSER),
        ("$http_referer", "%{Referer}i", "%(f)s", rng.choice(["-", "https://example.org/?q=1"])),
        ("$body_bytes_sent", "%b", "%(b)s", str(rng.randrange(9999))),
        ("$request_time", "%D", "%(L)s", str(rng.random())),
        ("$remote_user", "%u", "%(u)s", rng.choice(["-", "frank"])),
    ]


@pytest.mark.parametrize("seed", range(45))
def test_visits_written_in_a_random_format_are_read_back(run_import, seed):
    rng = random.Random(seed)
    indices = [*range(5), *rng.sample(range(5, 10), rng.randrange(6))]
    rng.shuffle(indices)
    separator = rng.choice([" ", " ", "\t", "|", " - ", " | "])
    decorations = [
        rng.choice(["{}", "{}", '"{}"', "<{}>", "k={}", "[{}]"]) if index != 2 else "{}" for index in indices
    ]

    def join_fields(variables, column):
        return separator.join(
            text.format(variables[index][column]) for text, index in zip(decorations, indices, strict=True)
        )

    expected, lines = [], []
    for client in range(12):
        address = rng.choice([f"192.0.2.{client}", f"2001:db8:{client}::1"])
        visit = [
            (client * 500 + 7 * step, f"/{page}/")
            for step, page in enumerate(rng.sample("abcdef", rng.randint(2, 5)))
        ]
        expected.append(visit)
        lines += [join_fields(build_variables(rng, address, path, second), 3) for second, path in visit]
    rng.shuffle(lines)
    run_import("\n".join(lines), format=join_fields(build_variables(rng, "", "", 0), seed % 3))
    assert get_timed_visits() == expected


def format_balanced_log(addresses, agent_count, visit_count=200):
    return "".join(
        format_line(
            f"/{visit % 40}/{step}/",
            18 * visit + 20 * step,
            addresses[(visit + step) % len(addresses)],
            f"{BROWSER} {visit % agent_count}",
        )
        for visit in range(visit_count)
        for step in range(3)
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(
            format_balanced_log(["10.0.0.1", "10.0.0.2"], 8), "many user agents share", id="two balancers"
        ),
        pytest.param(
            format_balanced_log(["198.51.100.1", "198.51.100.2"], 8), "many user agents share", id="public"
        ),
        pytest.param(
            format_balanced_log([f"10.0.0.{n}" for n in range(10)], 1, 300),
            "visits of over 50 pages",
            id="one agent",
        ),
        pytest.param(
            format_balanced_log([f"10.0.0.{n}" for n in range(21)], 8), "many user agents share", id="pool"
        ),
        pytest.param(
            format_balanced_log(["198.51.100.1", "198.51.100.2"], 1),
            "visits of over 50",
            id="public, one agent",
        ),
        pytest.param(
            format_balanced_log([f"172.68.0.{n}" for n in range(99)], 1), "Cloudflare", id="cloudflare"
        ),
    ],
)
def test_log_that_hides_its_clients_is_refused(run_import, content, message):
    with pytest.raises(CommandError, match=f"{message}.*X-Forwarded-For"):
        run_import(content)


def test_minority_of_proxied_visits_is_left_out(run_import):
    direct = "".join(format_visit("ab", address=f"192.0.2.{n}") for n in range(40))
    assert "5 left out: from a proxy's address" in run_import(
        direct + format_balanced_log(["10.0.0.1"], 5, 10)
    )
    assert get_visits() == ["ab"] * 40


def test_intranet_clients_behind_a_proxy_are_told_apart(run_import):
    log = "".join(
        format_visit("ab", address="10.0.0.1").replace("\n", f' "192.168.0.{n}"\n') for n in range(60)
    )
    assert "Most page views come from private addresses" in run_import(log)
    assert get_visits() == ["ab"] * 60


def test_truncated_line_costs_no_other_line(run_import):
    lines = format_visit("abcd").splitlines(True)
    assert "1 skipped: unreadable" in run_import("".join([lines[0], lines[1][:60], "\n", *lines[2:]]))
    assert get_visits() == ["acd"]


def test_dry_run_shows_the_format_the_fields_and_three_visits(run_import):
    log = "".join(
        format_visit(pages, 100 * n, address=f"10.0.0.9 (192.0.2.{n})")
        for n, pages in enumerate(["ab", "cd", "ef", "gh", "xyz"])
    )
    output = run_import(
        "".join(f"Mar  5 12:00:00 web nginx: {line}" for line in log.splitlines(True)), dry_run=True
    )
    assert "combined log in syslog\n" in output
    assert "  agent: http_user_agent\n" in output
    assert "  forwarded: " in output
    assert output.count("Sample: ") == 3
    assert "Sample: 2024-03-05 12:06:40 UTC  /x/ > /y/ (+10 s) > /z/ (+20 s)" in output


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("12:00:01 1.2.3.4 /a/\n", {}, r"(?s)line 1 .*'12:00:01 1.2.3.4 /a/'.*--format"),
        ('{"who": "1.2.3.4", "where": "/a/"}\n', {}, r'(?s)line 1 .*"where".*--column path=NAME'),
        ('[\n  {"ip": "1.2.3.4"}\n]\n', {}, "one record per line"),
        (
            format_visit("ab"),
            {"format": "$remote_addr|$msec|$uri"},
            r"(?s)no line matches --format.*203.0.113.1",
        ),
        (format_visit("ab"), {"format": "$remote_addr $request"}, "lacks the time"),
        (format_visit("ab"), {"format": "apache"}, "not one of traefik, combined"),
        (render_log(f'IP - - {REQUEST} "example.com" "-" "AGENT"'), {}, "user agent is not where.*--format"),
        (render_log(COMBINED.replace("LOCAL", "noon")), {}, "most times are unreadable"),
    ],
)
def test_unknown_format_names_the_option_to_try(run_import, content, options, message):
    with pytest.raises(CommandError, match=message):
        run_import(content, **options)


def test_json_keys_are_mapped_by_option(run_import):
    log = render_log('{"peer": {"addr": "IP"}, "at": UNIX, "req": {"target": "PATH"}, "path": "/wrong/"}')
    run_import(log, column=["address=peer.addr", "time=at", "path=req.target"])
    assert get_timed_visits() == EXPECTED
