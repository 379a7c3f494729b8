"""Field Notes: a small site that shows the app at work. `python -m demo_site` runs it."""
