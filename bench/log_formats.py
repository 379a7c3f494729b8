"""The log formats that bench.files writes, with what GoAccess needs to read each."""

# ruff: noqa: E501
from typing import NamedTuple


class LogFormat(NamedTuple):
    template: str
    goaccess_format: str
    goaccess_options: tuple[str, ...] = ()
    import_options: tuple[str, ...] = ()


_TIME = "[{time:%d/%b/%Y:%H:%M:%S} +0000]"
_REQUEST = f'{_TIME} "GET {{url}} HTTP/1.1" 200 5120'
_AFTER_ADDRESS = f'- - {_REQUEST} "{{referrer}}" "{{agent}}"'
_ISO_TIME = "{time:%Y-%m-%dT%H:%M:%S.%f}"
_ISO = ("--date-format=%Y-%m-%d", "--time-format=%T")
_LOCAL = ("--date-format=%d/%b/%Y", "--time-format=%T")

COMBINED = LogFormat(f"{{address}} {_AFTER_ADDRESS}", "COMBINED")
OTHER_FORMATS = {
    "common": LogFormat(f"{{address}} - - {_REQUEST}", "COMMON"),
    "combined, forwarded": LogFormat(
        f'10.0.0.1 {_AFTER_ADDRESS} "{{address}}, 10.0.0.2"',
        '%^[%d:%t %^] "%r" %s %b "%R" "%u" "%h,%^"',
        _LOCAL,
    ),
    "combined in CRI": LogFormat(
        f"{_ISO_TIME}Z stdout F {COMBINED.template}", '%^ %^ %^ %h %^[%d:%t %^] "%r" %s %b "%R" "%u"', _LOCAL
    ),
    "Traefik": LogFormat(
        f'{COMBINED.template} {{number}} "web@docker" "http://172.18.0.3:8000" 9ms', "COMBINED"
    ),
    "uWSGI": LogFormat(
        "[pid: 11|app: 0|req: {number}/{number}] {address} () {{40 vars in 700 bytes}} [{time:%a %b %d %T %Y}] "
        "GET {url} => generated 512 bytes in 9 msecs (HTTP/1.1 200) 7 headers in 240 bytes (1 switches on core 0)",
        "[%^] %h %^[%^ %d %^ %t %^] %m %U %^(%H %s)",
        ("--date-format=%b", "--time-format=%T"),
    ),
    "Heroku": LogFormat(
        f'{_ISO_TIME}+00:00 heroku[router]: at=info method=GET path="{{url}}" host=example.com request_id={{number}} '
        'fwd="{address}" dyno=web.1 connect=0ms service=9ms status=200 bytes=512 protocol=https',
        '%dT%t.%^ %^ %^ %^=%m %^"%U" %^"%h" %^ %^ %^ %^=%s %^',
        _ISO,
    ),
    "Nginx Proxy Manager": LogFormat(
        f'{_TIME} - 200 200 - GET https example.com "{{url}}" [Client {{address}}] [Length 512] [Gzip -] '
        '[Sent-to web] "{agent}" "{referrer}"',
        '[%d:%t %^] %^ %^ %s %^ %m %^ %v "%U" [%^ %h] %^"%u" "%R"',
        _LOCAL,
    ),
    "AWS load balancer": LogFormat(
        f"h2 {_ISO_TIME}Z app/lb/1 {{address}}:5{{number}} 10.0.0.1:80 0.001 0.102 0.000 200 200 225 2495 "
        '"GET https://example.com:443{url} HTTP/2.0" "{agent}" ECDHE-RSA-AES128-GCM-SHA256 TLSv1.2',
        '%^ %dT%t.%^ %^ %h:%^ %^ %^ %^ %^ %s %^ %^ %b "%r" "%u"',
        _ISO,
    ),
    "Caddy JSON": LogFormat(
        '{{"level":"info","ts":{unix_time},"logger":"http.log.access","msg":"handled request","request":'
        '{{"remote_ip":"{address}","client_ip":"{address}","proto":"HTTP/2.0","method":"GET","host":"example.com",'
        '"uri":"{url}","headers":{{"User-Agent":["{agent}"],"Referer":["{referrer}"]}}}},"duration":0.0013,'
        '"size":5120,"status":200,"resp_headers":{{"Server":["Caddy"]}}}}',
        "CADDY",
    ),
    "--format": LogFormat(
        f"{_ISO_TIME}+00:00|{{address}}|GET {{url}} HTTP/1.1|200|{{referrer}}|{{agent}}",
        "%dT%t.%^|%h|%r|%s|%R|%u",
        _ISO,
        ("--format", "$time_iso8601|$remote_addr|$request|$status|$http_referer|$http_user_agent"),
    ),
}
