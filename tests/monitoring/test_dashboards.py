import json
import subprocess

import jsonschema
import pytest

from monitoring import files
from testbed import needs

# Grafana publishes its schema as TypeScript types.
PACKAGES = ("@grafana/schema@13.2.3", "ts-json-schema-generator@2.4.0")
TOOLS = needs.ROOT / ".cache/tools" / "+".join(PACKAGES).replace("/", "-")
DASHBOARDS = {path.stem: json.loads(text) for path, text in files.rendered().items()}


def validate(value, module, name):
    schema = TOOLS / f"{module.replace('/', '-')}.json"
    if not schema.exists():
        generator = TOOLS / "node_modules/.bin/ts-json-schema-generator"
        if not generator.exists():
            install = [needs.program("npm"), "install", "--ignore-scripts", "--no-audit"]
            subprocess.run([*install, "--prefix", TOOLS, *PACKAGES], check=True)
        types = f"node_modules/@grafana/schema/dist/types/raw/{module}/x/types.gen.d.ts"
        command = [generator, "--path", types, "--type", "*", "--no-type-check"]
        schema.write_bytes(subprocess.check_output(command, cwd=TOOLS))
    definitions = json.loads(schema.read_text())["definitions"]
    root = {"definitions": definitions, "$ref": f"#/definitions/{name}"}
    jsonschema.Draft7Validator(root).validate(value)


def test_the_charts_dashboards_are_fresh():
    found = {path: path.read_text() for path in files.FOLDER.glob("*.json")}
    assert found == files.rendered(), "run `make generate`"


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_grafanas_schema_accepts(uid):
    validate(DASHBOARDS[uid], "dashboard", "Dashboard")
    for panel in DASHBOARDS[uid]["panels"]:
        if panel["type"] != "row":
            module = f"composable/{panel['type']}/panelcfg"
            validate(panel["options"], module, "Options")
            if custom := panel["fieldConfig"]["defaults"].get("custom"):
                validate(custom, module, "FieldConfig")


def test_grafanas_schema_refuses_a_wrong_panel():
    dashboard = DASHBOARDS["omnipipe-fleet"]
    wrong = {**dashboard["panels"][1], "gridPos": {"wide": True}}
    with pytest.raises(jsonschema.ValidationError):
        validate({**dashboard, "panels": [wrong]}, "dashboard", "Dashboard")


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_panels_tile_the_page(uid):
    places = [panel["gridPos"] for panel in DASHBOARDS[uid]["panels"]]
    cells = [(p["y"] + y, p["x"] + x) for p in places for y in range(p["h"]) for x in range(p["w"])]
    assert sorted(cells) == [(y, x) for y in range(len(cells) // 24) for x in range(24)]
