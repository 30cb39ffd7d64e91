"""The Grafana dashboards, as code. `python -m monitoring` writes them into the chart."""
