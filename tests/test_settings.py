import pytest
from django.core.exceptions import ImproperlyConfigured

from recommender.conf import get_config
from recommender.middleware import RecommenderMiddleware


async def check_consent_async(request):
    return False


@pytest.mark.parametrize(
    ("keys", "hint"),
    [
        ({"REDIS_ULR": "redis://localhost"}, "Rename it to 'REDIS_URL'"),
        ({"REDIS_URL": "localhost:6379"}, "starts with redis://"),
        ({"COUNT": True}, "integer from 1 to 50"),
        ({"ALPHA": 1.5}, "number from 0 to 1"),
        ({"ALPHA": float("nan")}, "number from 0 to 1"),
        ({"EXCLUDE": "^/private/"}, "a list of strings"),
        ({"EXCLUDE": ["("]}, "regular expressions"),
        ({"CONSENT": "no.such.function"}, "dotted path"),
        ({"CONSENT": check_consent_async}, "not async"),
    ],
)
def test_invalid_setting_raises_with_hint(configure, keys, hint):
    configure(**keys)
    with pytest.raises(ImproperlyConfigured, match=hint):
        RecommenderMiddleware(lambda request: None)


def test_an_empty_environment_variable_means_unset(configure):
    configure(REDIS_URL="", MIN_CONFIDENCE=0)
    assert (get_config().REDIS_URL, get_config().MIN_CONFIDENCE) == (None, 0)
