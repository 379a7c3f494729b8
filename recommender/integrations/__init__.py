"""Code that depends on Wagtail or Oscar. Only `apps.py` imports it."""
