"""Helm against a real API server. With no kubelet, no pod runs."""

import contextlib
import itertools
import re
import stat

import pytest
import yaml

from chart import BACKLOG, EVERYTHING, ROOT, Refused, pod, render
from cluster import Cluster

# These stand in for the operators' own definitions, and accept any fields.
CUSTOM_KINDS = {
    "PodMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "ScaledObject": "keda.sh/v1alpha1",
}
KINDS = "deployment,service,sa,secret,configmap,pdb,hpa,networkpolicy," + ",".join(CUSTOM_KINDS)
_numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, tmp_path_factory.mktemp("cluster"))
        for kind, api in CUSTOM_KINDS.items():
            (group, version), plural = api.split("/"), f"{kind.lower()}s"
            schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            served = {"name": version, "served": True, "storage": True}
            spec = {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{**served, "schema": {"openAPIV3Schema": schema}}],
            }
            head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
            cluster.create({**head, "metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        cluster.run("kubectl", "wait", "crd", "--all", "--for=condition=Established")
        yield cluster


@pytest.fixture
def namespace(cluster):
    name = f"team-{next(_numbers)}"
    cluster.run("kubectl", "create", "namespace", name)
    cluster.run("kubectl", "label", "ns", name, "pod-security.kubernetes.io/enforce=restricted")
    return name


def test_install_upgrades_and_uninstall(cluster, namespace):
    def key():
        return cluster.get(namespace, "secret/pool-feedline-key")["data"]["key"]

    def installed():
        found = cluster.get(namespace, KINDS, "-lapp.kubernetes.io/instance=pool")["items"]
        return {f"{o['kind']}/{o['metadata']['name']}" for o in found}

    cluster.deploy("install", namespace)
    first = key()
    cluster.deploy("upgrade", namespace, {"worker.replicas": 5})
    assert cluster.get(namespace, "deployment/pool-feedline-worker")["spec"]["replicas"] == 5
    assert cluster.get(namespace, "deployment/pool-feedline-broker")["metadata"]["generation"] <= 2
    for values in (EVERYTHING, BACKLOG, {"key.field": "other"}):
        cluster.deploy("upgrade", namespace, values)
        assert installed() == render(values).keys() - {"Pod/pool-feedline-test"}
        assert key() == first
    cluster.deploy("upgrade", namespace, {"key.existingSecret": "pool-feedline-key"})
    cluster.run("helm", "rollback", "-n", namespace, "pool", "1")
    assert key() == first
    cluster.run("helm", "uninstall", "-n", namespace, "pool")
    assert installed() == set()


def test_an_existing_secret_is_left_alone(cluster, namespace):
    name = "pool-feedline-key"
    cluster.run(
        "kubectl", "create", "-n", namespace, "secret", "generic", name, "--from-literal=a=b"
    )
    cluster.deploy("install", namespace, {"key.existingSecret": name})
    cluster.run("helm", "uninstall", "-n", namespace, "pool")
    assert cluster.get(namespace, "secret", name)["data"] == {"a": "Yg=="}


def test_every_pod_passes_the_restricted_standard(cluster, namespace):
    def admit(template):
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}}
        cluster.create({**manifest, "spec": template["spec"]}, "-n", namespace, "--dry-run=server")

    job = yaml.safe_load((ROOT / "examples/training-job.yaml").read_text())
    cluster.create(job, "-n", namespace)
    cluster.run("kubectl", "create", "-n", namespace, "serviceaccount", "pool-feedline-worker")
    admit(job["spec"]["template"])
    for role in ("broker", "worker", "test"):
        admit(pod(render(EVERYTHING), role))
    admit(pod(render({"worker.cache": {"type": "claim", "claimName": "cache"}}), "worker"))
    with pytest.raises(Refused, match="violates PodSecurity"):
        admit(pod(render({"worker.cache": {"type": "hostPath", "hostPath": "/mnt"}}), "worker"))
    with pytest.raises(Refused, match="violates PodSecurity"):
        admit(pod(render({"securityContext.allowPrivilegeEscalation": True}), "worker"))


@pytest.mark.parametrize(
    ("service", "address"),
    [
        ({"type": "ClusterIP"}, "127.0.0.1:7450"),
        ({"type": "NodePort", "nodePort": 30450}, "ANY_NODE:30450"),
        ({"type": "LoadBalancer", "port": 443}, "192.0.2.7:443"),
    ],
)
def test_the_notes_commands_give_the_key_and_the_address(
    cluster, namespace, tmp_path, service, address
):
    notes = cluster.deploy("install", namespace, {"broker.service": service})
    inside = f"tcp://pool-feedline-broker.{namespace}.svc:{service.get('port', 7450)}"
    assert f"FEEDLINE_BROKER={inside}\n" in notes
    if service["type"] == "LoadBalancer":
        status = '-p={"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}'
        patch = "kubectl", "patch", "-n", namespace, "--subresource=status"
        cluster.run(*patch, "service/pool-feedline-broker", status)
    lines = re.search(r"From outside.*?\n(.*)  feedline status", notes, re.S)[1].splitlines()
    script = "\n".join(line for line in lines if "port-forward" not in line)
    said = cluster.run("sh", "-ec", f"{script}\necho $FEEDLINE_BROKER", cwd=tmp_path)
    assert said == f"tcp://{address}\n"
    assert (tmp_path / "pool.key").read_text().startswith("feedline-key-v1:")
    assert stat.S_IMODE((tmp_path / "pool.key").stat().st_mode) == 0o600
