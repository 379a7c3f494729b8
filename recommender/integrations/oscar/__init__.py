"""django-oscar: orders, variants, availability and prices, with no set-up."""
