import pytest

from recommender.capture.admission import select_trusted_hops
from recommender.capture.clients import compute_client_key, compute_visitor_key, get_client_address
from recommender.time_units import DAY

CLIENT = "203.0.113.7"


def build_meta(address="10.0.0.1", **headers):
    return {"REMOTE_ADDR": address} | {f"HTTP_{name.upper()}": value for name, value in headers.items()}


def select_clients(*metas):
    return select_trusted_hops([(0, compute_client_key(meta, 0).split()[1:]) for meta in metas], {})


@pytest.mark.parametrize(
    "meta",
    [
        build_meta(CLIENT),
        build_meta(x_forwarded_for=CLIENT),
        build_meta(x_forwarded_for=f"unknown, 192.168.1.5,{CLIENT}:5000, 172.16.0.9"),
        build_meta("", x_real_ip=CLIENT),
        build_meta(forwarded=f'for="{CLIENT}:80";proto=https;by=198.51.100.1'),
        build_meta(x_forwarded_for=f"{CLIENT}, 162.158.1.1"),
        build_meta("172.68.0.1", cf_connecting_ip=CLIENT),
    ],
)
def test_client_is_found_behind_proxies(meta):
    assert get_client_address(meta) == CLIENT
    assert compute_client_key(meta, 0) == compute_client_key(build_meta(CLIENT), 0) != ""
    assert compute_visitor_key(meta, 0) == compute_visitor_key(build_meta(CLIENT), 0)


@pytest.mark.parametrize("forged", ["198.51.100.1", "10.0.0.2", "198.51.100.1, " * 1000, "\0\ud800"])
def test_forged_header_does_not_change_the_client(forged):
    metas = build_meta(CLIENT, x_forwarded_for=forged), build_meta(x_forwarded_for=f"{forged}, {CLIENT}")
    assert select_clients(*metas, build_meta("192.0.2.1"))[:2] == select_clients(build_meta(CLIENT)) * 2


@pytest.mark.parametrize(
    "build_cdn_meta",
    [
        lambda edge, chain: build_meta(edge, x_forwarded_for=chain),
        lambda edge, chain: build_meta(x_forwarded_for=f"{chain}, {edge}", x_real_ip=edge),
        lambda edge, chain: build_meta(edge, x_forwarded_for=f"{chain},198.51.100.250"),
        lambda edge, chain: build_meta(x_forwarded_for=edge, true_client_ip=chain),
        lambda edge, chain: build_meta(CLIENT, x_forwarded_for=f"{chain}, {edge}", x_real_ip=CLIENT),
    ],
    ids=["cdn", "cdn and nginx", "google load balancer", "overwritten header", "restored address"],
)
@pytest.mark.parametrize("edge_count", [1, 2, 20])
def test_client_is_found_behind_public_proxies(build_cdn_meta, edge_count):
    chains = [CLIENT, f"192.0.2.1, {CLIENT}"]
    metas = [build_cdn_meta(f"198.51.100.{n}", chain) for n in range(edge_count) for chain in chains]
    assert set(select_clients(*metas)) == set(select_clients(build_meta(CLIENT)))


def test_minority_of_forging_peers_is_not_taken_for_a_cdn():
    peers = [f"198.51.100.{n}" for n in range(10)]
    metas = [build_meta(peer, x_forwarded_for=CLIENT) for peer in peers]
    metas += [build_meta(f"192.0.2.{n}") for n in range(10)]
    assert select_clients(*metas)[:10] == select_clients(*map(build_meta, peers))


@pytest.mark.parametrize("address", ["", "127.0.0.1", "::1", "::ffff:10.0.0.1", "fd00::1", "162.158.1.1"])
def test_hidden_address_has_no_client_key(address):
    assert compute_client_key(build_meta(address), 0) == ""


def test_ipv6_subnet_is_one_client():
    keys = [
        compute_client_key(build_meta(x_forwarded_for=address), 0)
        for address in ("2001:db8::1", "[2001:db8::ffff:2]:443", "2001:db8:0:1::1")
    ]
    assert keys[0] == keys[1] != keys[2]


def test_user_agent_changes_only_the_start_of_the_client_key():
    first, second = (compute_client_key(build_meta(CLIENT, user_agent=agent), 0) for agent in "ab")
    assert first != second
    assert first.split()[1:] == second.split()[1:]


@pytest.mark.parametrize("compute_key", [compute_client_key, compute_visitor_key])
def test_keys_depend_on_the_day_and_the_secret(compute_key, settings):
    meta = build_meta(CLIENT)
    key = compute_key(meta, 0)
    assert key == compute_key(meta, DAY - 1) != compute_key(meta, DAY)
    settings.SECRET_KEY = "another secret"
    assert key != compute_key(meta, 0)
