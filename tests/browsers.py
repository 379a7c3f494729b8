"""A test client with a browser's user agent."""

from django.test import Client

AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"


def create_browser_client(**headers):
    return Client(headers={"user-agent": AGENT} | headers)
