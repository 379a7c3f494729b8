"""Caching proxies on loopback, in front of a live server."""

from demo_site import servers
from tests.conftest import skip_if_missing

NGINX_CONFIG = """
daemon off; master_process off; pid pid; error_log stderr; events {}
http {
  access_log off; client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path body; uwsgi_temp_path body; scgi_temp_path body;
  proxy_cache_path cache keys_zone=pages:1m;
  server {
    listen 127.0.0.1:%d;
    location / {
      proxy_pass http://127.0.0.1:%d;
      proxy_set_header Host $http_host;
      proxy_cache pages;
      %s
    }
  }
}
"""


def create_nginx(backend_port, directives):
    with skip_if_missing():
        program = servers.find_program("nginx", "nginx-light")
    server = servers.Server(port=servers.find_free_port())
    server.command = [program, "-p", str(server.directory), "-c", "conf", "-e", "stderr"]
    (server.directory / "conf").write_text(NGINX_CONFIG % (server.port, backend_port, directives))
    return server


def create_varnish(backend_port):
    """Return Varnish with its built-in rules."""
    with skip_if_missing():
        program = servers.find_program("varnishd", "varnish")
    server = servers.Server(port=servers.find_free_port())
    server.command = [
        program,
        "-j",
        "none",
        "-F",
        "-T",
        "none",
        "-n",
        str(server.directory),
        "-s",
        "malloc,10m",
    ]
    server.command += ["-a", f"127.0.0.1:{server.port}", "-b", f"127.0.0.1:{backend_port}"]
    return server
