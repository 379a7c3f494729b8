from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from django.views.decorators.cache import cache_control, cache_page, never_cache
from django.views.generic import RedirectView, TemplateView

from demo_site import shop, views

admin.site.site_header = admin.site.site_title = "Field Notes (simulated traffic)"

urlpatterns = [
    path("recommender/", include("recommender.urls")),
    path("admin/", admin.site.urls),
    path("", TemplateView.as_view(template_name="demo/home.html")),
    path("about/", TemplateView.as_view(template_name="demo/about.html")),
    path(
        "cached/",
        cache_control(public=True)(cache_page(600)(TemplateView.as_view(template_name="demo/cached.html"))),
    ),
    path("login/", LoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("favicon.ico", RedirectView.as_view(url="/static/demo/icon.svg")),
    path("art/<slug:slug>.svg", views.show_illustration, name="illustration"),
    # Without `never_cache`, Back shows these pages after Log out.
    path("members/", never_cache(login_required(views.show_topic)), {"topic": "members"}),
    path("members/<slug:slug>/", never_cache(login_required(views.show_article)), {"topic": "members"}),
    path("shop/", shop.show_shop),
    path("shop/basket/", shop.show_basket, name="basket"),
    path("shop/checkout/", shop.submit_order, name="checkout"),
    path("shop/<slug:slug>/", shop.show_product),
    path("<slug:topic>/", views.show_topic),
    path("<slug:topic>/<slug:slug>/", views.show_article),
]
