"""The resource's `playground`: who serves the page, and what a Gateway lets through to it."""

import pytest

from tests.operator.simulation import Simulation
from tests.operator.test_upgrades import arguments


def exposed(playground, **expose):
    return Simulation(playground=playground, expose={"gateway": {"name": "g"}, **expose}).run(40)


def forwarded(world, path):
    """The path that a preprocessor gets for a plain GET, by the Gateway API's rules, or None."""
    (route,) = world.of_kind("HTTPRoute")
    for rule in route["spec"]["rules"]:
        for match in (each["path"] for each in rule["matches"] if set(each) == {"path"}):
            is_below = match["type"] == "PathPrefix" and path.startswith(
                match["value"].rstrip("/") + "/"
            )
            if path != match["value"] and not is_below:
                continue
            if "filters" not in rule:
                return path
            rewrite = rule["filters"][0]["urlRewrite"]["path"]
            if rewrite["type"] == "ReplaceFullPath":
                return rewrite["replaceFullPath"]
            return rewrite["replacePrefixMatch"] + path.removeprefix(match["value"])
    return None


@pytest.mark.parametrize("prefix", ["", "/omni"])
def test_a_gateway_leads_to_the_page_and_all_that_it_asks_for_but_not_to_the_metrics(prefix):
    world = exposed(True, pathPrefix=prefix or None)
    assert "--playground" in arguments(world, "preprocessor")
    assert "--playground" not in arguments(world, "thinker")
    for path in ("/", "/playground/main.js", "/inspect", "/v1/models", "/v1/realtime"):
        assert forwarded(world, prefix + path) == path
    assert forwarded(world, f"{prefix}/metrics") is None


def test_turning_it_off_takes_the_page_away():
    world = exposed(True)
    world.change(playground=False)
    world.run(120)
    assert not any("playground" in each for each in arguments(world, "preprocessor"))
    assert forwarded(world, "/") is forwarded(world, "/playground/main.js") is None
    assert forwarded(world, "/v1/models") == "/v1/models"


def test_a_pipeline_that_is_chosen_by_header_does_not_take_a_shared_hosts_root():
    assert forwarded(exposed(True, modelHeader=True), "/") is None
