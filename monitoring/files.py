"""The dashboards as the JSON files that the chart ships."""

import json
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard

from monitoring.fleet import fleet
from monitoring.pipeline import pipeline

FOLDER = Path(__file__).resolve().parent.parent / "charts/omnipipe/monitoring"


def rendered() -> dict[Path, str]:
    return {FOLDER / f"{one.uid}.json": _json(one) for one in (fleet(), pipeline())}


def _json(dashboard: Dashboard) -> str:
    content = json.loads(JSONEncoder().encode(dashboard))
    # The SDK's defaults are Grafana 10's. Today's schema has lost some fields and gained others.
    content.pop("style", None)
    for variable in content["templating"]["list"]:
        for name in ("id", "auto", "auto_count", "auto_min"):
            variable.pop(name, None)
    for panel in content["panels"]:
        if panel["type"] == "table":
            panel["options"].pop("footer", None)
        elif panel["type"] == "stat":
            panel["options"] |= {
                "percentChangeColorMode": "standard",
                "showPercentChange": False,
                "wideLayout": True,
            }
    return json.dumps(content, indent=1, sort_keys=True) + "\n"
