"""Arrays in, arrays out: rules, trails, the blend and its evaluation. Imports no Django."""
