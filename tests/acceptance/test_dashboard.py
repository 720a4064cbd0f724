import json
import re
from collections import defaultdict

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.releases import rows
from tests.support.service import ROOT, until


def queries():
    panels = json.loads((ROOT / "deploy/grafana.json").read_text())["panels"]
    groups = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    yield from ((target["expr"], target.get("legendFormat", "")) for panel in panels for target in panel["targets"])
    yield from ((rule["expr"], "") for group in groups for rule in group["rules"])


def test_the_dashboard_and_the_alerts_name_only_metrics_and_labels_that_exist(live):
    assert live.submit(live.version, rows(1), wait=25).status == 200
    assert live.submit(live.version, []).status == 422

    def scrape():
        text = live.call("GET", "/metrics").data.decode()
        return 'type="invalid"' in text and 'wait="true"' in text and text

    labels = defaultdict(set)
    for family in text_string_to_metric_families(until(scrape)):
        for sample in family.samples:
            labels[sample.name] |= set(sample.labels)
    for query, legend in queries():
        names = re.findall(r"cutlayer_\w+", query)
        assert names and set(names) <= set(labels), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        used = {*grouped, *re.findall(r'(\w+)=~?"', query), *re.findall(r"{{(\w+)}}", legend)}
        assert all(used <= labels[name] for name in names), query
    assert not any({"key", "subject"} & each for each in labels.values())
