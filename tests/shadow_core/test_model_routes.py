import pytest

from shadow_core.model_routes import Destination

PUBLIC = "https://llm.example.com/v1/responses"


def route(url=PUBLIC, network="pod a", via="", **headers):
    return Destination(url, {"authorization": "Bearer one"} | headers, via).route("key", network)


def test_a_public_name_over_https_means_the_same_everywhere():
    assert route() == route(network="pod b") == route(network=None) is not None


@pytest.mark.parametrize(
    "place",
    [
        {"url": "http://127.0.0.1:4000/v1"},
        {"url": "https://localhost/v1"},
        {"url": "https://10.0.0.7/v1"},
        {"url": "http://litellm.models:4000/v1"},
        {"url": "https://litellm.models.svc.cluster.local/v1"},
        {"via": "http://localhost:3128"},
    ],
)
def test_a_private_address_means_the_same_only_on_one_network(place):
    assert route(**place) == route(**place) != route(**place, network="pod b")
    assert route(**place, network=None) is None


def test_credentials_headers_and_proxies_are_part_of_it():
    others = [
        route(authorization="Bearer two"),
        route(cookie="lane=next"),
        route(host="other.example.com"),
        route(PUBLIC + "?key=two"),
        route(PUBLIC.replace("//", "//ann:secret@")),
        route(via="http://proxy.example.com"),
    ]
    assert len({route(), *others}) == 1 + len(others)


def test_of_an_aws_signature_only_the_signer_is():
    def signed(signer, signature):
        return route(
            authorization=f"AWS4-HMAC-SHA256 Credential={signer}/2026, Signature={signature}"
        )

    assert signed("A", 1) == signed("A", 2) != signed("B", 1)
