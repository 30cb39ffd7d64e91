"""A real Prometheus, and the dashboards' queries as Grafana would send them to it."""

import math
import re
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import yaml

from testbed import needs
from testbed.stack import eventually, free_port


class Prometheus:
    def __init__(self, url):
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=60)

    def ready(self):
        with suppress(httpx.TransportError):
            return self.http.get("/-/ready").is_success

    def api(self, path, **parameters):
        answer = self.http.get(f"/api/v1/{path}", params=parameters).json()
        assert answer["status"] == "success", f"{parameters}: {answer}"
        assert not answer.get("warnings"), f"{parameters}: {answer}"
        return answer["data"]

    def instant(self, query):
        return [float(one["value"][1]) for one in self.api("query", query=query)["result"]]

    def over_time(self, query):
        now = time.time()
        found = self.api("query_range", query=query, start=now - 300, end=now, step=1)["result"]
        return [float(value) for one in found for _, value in one["values"]]

    def await_scrapes(self):
        """Until every target has been scraped, and the rules evaluated, since now."""
        # Only a bare series has its scrape's time; `timestamp(up == 1)` is the query's own.
        for oldest in ("min(timestamp(up) * up)", "min(test:evaluated)"):
            since = time.time()
            eventually(lambda: self.instant(f"{oldest} > {since}"), 120, oldest)  # noqa: B023

    def of_target(self, target, namespace, pipeline):
        return self.instant(_filled(target["expr"], _variables(namespace, pipeline)))

    def empty_panels(self, dashboards, namespace, pipeline):
        """The queries that give no number, by panel. One that fails is an assertion."""
        variables = _variables(namespace, pipeline)
        empty = []
        for dashboard in dashboards:
            for variable in dashboard["templating"]["list"]:
                if variable["type"] == "query" and not self._offers(variable, variables):
                    empty.append((variable["name"], variable["query"]))
            for panel in dashboard["panels"]:
                for target in panel.get("targets", ()):
                    run = self.instant if target["instant"] else self.over_time
                    if not any(map(math.isfinite, run(_filled(target["expr"], variables)))):
                        empty.append((panel["title"], target["expr"]))
        return empty

    def _offers(self, variable, variables):
        query = _filled(variable["query"], variables)
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        return variables[variable["name"]] in self.api(
            f"label/{label}/values", **{"match[]": series}
        )


def _variables(namespace, pipeline):
    return {"namespace": namespace, "pipeline": pipeline, "__rate_interval": "5m"}


def _filled(query, variables):
    return re.sub(r"\$(\w+)", lambda found: variables[found[1]], query)


def scrape_job(monitor, pods):
    """What Prometheus Operator makes of a PodMonitor, given each pod and its metrics' URL."""
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    targets = []
    for pod, url in pods:
        metadata, url = pod["metadata"], httpx.URL(url)
        ports = [port for one in pod["spec"]["containers"] for port in one.get("ports", ())]
        if wanted <= metadata["labels"].items() and endpoint["port"] in [p["name"] for p in ports]:
            labels = {
                "__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", name): value
                for name, value in metadata["labels"].items()
            }
            labels |= {"namespace": metadata["namespace"], "pod": metadata["name"]}
            labels |= {"instance": metadata["name"], "__metrics_path__": url.path}
            targets.append({"targets": [url.netloc.decode()], "labels": labels})
    return {
        "job_name": monitor["metadata"]["name"],
        "honor_labels": endpoint.get("honorLabels", False),
        "static_configs": targets,
        "relabel_configs": [
            {re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", key): step[key] for key in step}
            for step in endpoint["relabelings"]
        ],
    }


@contextmanager
def prometheus(folder, jobs, alerts):
    """Scrapes every second; it is handed over once it has scraped every target."""
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": jobs,
    }
    rules = [*alerts, {"record": "test:evaluated", "expr": "vector(time())"}]
    (folder / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))
    (folder / "prometheus.yaml").write_text(yaml.dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data", "--log.level=warn"]
    command = [needs.program("prometheus"), f"--web.listen-address={address}", *flags]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            server = Prometheus(f"http://{address}")
            eventually(lambda: process.poll() is not None or server.ready(), 120, "Prometheus")
            targets = sum(len(job["static_configs"]) for job in jobs)
            scraped = "max_over_time(up[5m]) == 1"
            eventually(lambda: len(server.instant(scraped)) == targets, 120, "the first scrapes")
            yield server
        finally:
            process.kill()


def lint(metrics):
    """What `promtool check metrics` has against a page of metrics."""
    assert "# TYPE omnipipe_" in metrics
    command = [needs.program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=metrics, capture_output=True, text=True)
    return (result.stdout + result.stderr).strip() or result.returncode or None
