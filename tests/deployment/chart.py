"""Runs Helm on the chart."""

import functools
import json
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/feedline"

EVERYTHING = {
    "image.pullSecrets": ["registry"],
    "broker.service": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["192.0.2.0/24"]},
    "worker.volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "datasets"}}],
    "worker.volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": True}],
    "worker.env": [{"name": "REGION", "value": "north"}],
    "worker.serviceAccount": {"create": True, "annotations": {"role": "reader"}},
    "worker.secrets": [{"name": "bucket"}, {"name": "account", "mountPath": "/etc/account"}],
    "worker.cache.type": "emptyDir",
    "worker.nodeSelector": {"kind": "cpu"},
    "worker.tolerations": [{"key": "spot", "operator": "Exists"}],
    "autoscaling.mode": "cpu",
    "networkPolicy.enabled": True,
    "monitoring.podMonitors.enabled": True,
    "monitoring.alerts.enabled": True,
    "monitoring.dashboards.enabled": True,
}
BACKLOG = {
    "autoscaling.mode": "backlog",
    "autoscaling.backlog.prometheusAddress": "http://prometheus:9090",
    "monitoring.podMonitors.enabled": True,
}


class Refused(Exception):
    pass


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode != 0:
        raise Refused(result.stdout + result.stderr)
    return result.stdout


def helm(*arguments, values=(), **options):
    """The keys of `values` are dotted paths."""
    nested = {}
    for path, value in dict(values).items():
        *parents, name = path.split(".")
        functools.reduce(lambda part, key: part.setdefault(key, {}), parents, nested)[name] = value
    return run("helm", *arguments, "--values=-", input=json.dumps(nested), **options)


def render(values=(), release="pool"):
    """Each object by "Kind/name"."""
    text = helm("template", release, CHART, "--namespace=ml", values=values)
    return {f"{o['kind']}/{o['metadata']['name']}": o for o in yaml.safe_load_all(text) if o}


def pod(objects, role):
    if role == "test":
        return objects["Pod/pool-feedline-test"]
    return objects[f"Deployment/pool-feedline-{role}"]["spec"]["template"]


def container(objects, role):
    (only,) = pod(objects, role)["spec"]["containers"]
    return only
