"""The demo's shop. The basket is a list of slugs in the session."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from demo_site.library import PRODUCTS, SHOP, Article
from recommender import record_conversion


def show_shop(request: HttpRequest) -> HttpResponse:
    return render(request, "demo/shop.html", {"topic": SHOP})


def show_product(request: HttpRequest, slug: str) -> HttpResponse:
    if slug not in PRODUCTS:
        raise Http404
    return render(request, "demo/product.html", {"topic": SHOP, "article": PRODUCTS[slug]})


@never_cache
def show_basket(request: HttpRequest) -> HttpResponse:
    products = _get_basket(request)
    if (slug := request.POST.get("add")) in PRODUCTS:
        request.session["basket"] = list(dict.fromkeys([*(product.slug for product in products), slug]))
        return redirect("basket")
    context = {
        "topic": SHOP,
        "products": products,
        "total": sum(product.price for product in products),
        "has_ordered": request.session.pop("has_ordered", False),
    }
    return render(request, "demo/basket.html", context)


@require_POST
def submit_order(request: HttpRequest) -> HttpResponse:
    if products := _get_basket(request):
        record_conversion(request, "order", products, sum(product.price for product in products))
        request.session.update({"basket": [], "has_ordered": True})
    return redirect("basket")


def _get_basket(request: HttpRequest) -> list[Article]:
    return [PRODUCTS[slug] for slug in request.session.get("basket", [])]
