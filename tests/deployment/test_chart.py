"""What each of the chart's values renders."""

import base64
import json
import re
import tomllib

import pytest
import yaml

from chart import BACKLOG, CHART, EVERYTHING, ROOT, Refused, container, helm, pod, render, run

ROLES = "broker", "worker", "test"
CLAIM = {"worker.cache.type": "claim", "worker.cache.claimName": "fast"}


def selects(selector, template):
    return selector.items() <= template["metadata"]["labels"].items()


@pytest.mark.parametrize("values", [{}, EVERYTHING, BACKLOG])
def test_it_lints(values):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=values)


def test_by_default_it_is_a_pool_and_no_more():
    objects = render()
    assert sorted(objects) == [
        "Deployment/pool-feedline-broker",
        "Deployment/pool-feedline-worker",
        "Pod/pool-feedline-test",
        "PodDisruptionBudget/pool-feedline-worker",
        "Secret/pool-feedline-key",
        "Service/pool-feedline-broker",
    ]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert {container(objects, role)["image"] for role in ROLES} == {f"feedline:{version}"}
    assert objects["Deployment/pool-feedline-broker"]["spec"]["strategy"] == {"type": "Recreate"}
    assert not any(pod(objects, role)["spec"]["automountServiceAccountToken"] for role in ROLES)


def test_each_selector_finds_its_own_pods_and_no_other_releases():
    objects = render(EVERYTHING)
    others = [o["spec"]["template"] for n, o in render(release="b").items() if "Deploy" in n]
    for name, roles in {
        "Deployment/pool-feedline-broker": ["broker"],
        "Deployment/pool-feedline-worker": ["worker"],
        "Service/pool-feedline-broker": ["broker"],
        "PodDisruptionBudget/pool-feedline-worker": ["worker"],
        "PodMonitor/pool-feedline": list(ROLES),
        "NetworkPolicy/pool-feedline": list(ROLES),
    }.items():
        spec = objects[name]["spec"]
        selector = spec.get("selector") or spec["podSelector"]
        selector = selector.get("matchLabels", selector)
        assert [role for role in ROLES if selects(selector, pod(objects, role))] == roles
        assert not any(selects(selector, other) for other in others)


def labels_in(value):
    if isinstance(value, dict):
        for key in ("labels", "matchLabels"):
            yield from value.get(key, {}).values()
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from labels_in(part)


@pytest.mark.parametrize(
    "release", ["true", "a.b", "feedline", "7", "x" * 39, "x" * 44, "x" * 53, "7" * 53]
)
def test_any_release_name_gives_valid_names_and_labels(release):
    objects = render(EVERYTHING, release) | render(BACKLOG, release)
    for found in objects.values():
        assert found["metadata"]["labels"]["app.kubernetes.io/instance"] == release
        prefix = "keda-hpa-" if found["kind"] == "ScaledObject" else ""
        assert re.fullmatch("[a-z][-a-z0-9]{,61}[a-z0-9]", prefix + found["metadata"]["name"])
        for label in labels_in(found):
            assert re.fullmatch(r"\w([-.\w]{,61}\w)?", label)
        if target := found.get("spec", {}).get("scaleTargetRef"):
            assert f"Deployment/{target['name']}" in objects


def test_long_release_names_that_are_alike_share_no_object():
    stem = "x" * 48
    releases = [stem, stem + "-feed", stem + "aaaaa", stem + "aaaab", f"7{stem}a", f"7{stem}b"]
    names = [name for release in releases for name in render({**EVERYTHING, **BACKLOG}, release)]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize(
    ("release", "name"),
    [("a.b", "a-b-feedline"), ("my-feedline", "my-feedline"), ("x" * 48, "x" * 48 + "-feed")],
)
def test_an_installed_release_keeps_its_address_and_its_key(release, name):
    assert {f"Service/{name}-broker", f"Secret/{name}-key"} <= render(release=release).keys()


@pytest.mark.parametrize(
    ("values", "executors"),
    [
        ({}, 4),
        ({"worker.resources.limits.cpu": "16"}, 16),
        ({"worker.resources.limits.cpu": "2500m"}, 3),
        ({"worker.resources.limits.cpu": 0.25}, 1),
        ({"worker.resources.requests.cpu": 1}, 4),
        ({"worker.resources.limits.cpu": None, "worker.resources.requests.cpu": 7}, 7),
        ({"worker.resources.limits": None, "worker.resources.requests.cpu": "1500m"}, 2),
        ({"worker.executors": 40}, 40),
        ({"worker.executors": 2, "worker.resources": None}, 2),
    ],
)
def test_executors_follow_the_cpu_limit_or_else_the_request(values, executors):
    assert f"--executors={executors}" in container(render(values), "worker")["args"]


@pytest.mark.parametrize(("role", "other"), [("broker", "worker"), ("worker", "broker")])
def test_placement_and_resources_reach_their_own_pods(role, other):
    placement = {
        "nodeSelector": {"kind": "cpu"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "priorityClassName": "low",
    }
    labels = {"team": "7", "app.kubernetes.io/component": "mine"}
    extras = {"podLabels": labels, "podAnnotations": {"a": "{{ b }}"}}
    objects = render({role: {**placement, **extras, "resources": {"limits": {"memory": "3Gi"}}}})
    assert placement.items() <= pod(objects, role)["spec"].items()
    assert not placement.keys() & pod(objects, other)["spec"].keys()
    assert container(objects, role)["resources"]["limits"]["memory"] == "3Gi"
    assert selects({"team": "7", "app.kubernetes.io/component": role}, pod(objects, role))
    assert pod(objects, role)["metadata"]["annotations"] == {"a": "{{ b }}"}


def test_workers_get_their_data_and_environment_as_written():
    worker = {
        "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory"}}],
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp/"}],
        "env": [{"name": "NOTE", "value": "{{ .Release.Name }}: 'a'\n# b"}],
        "envFrom": [{"secretRef": {"name": "bucket"}}],
        "serviceAccountName": "reader",
        "topologySpreadConstraints": [{"maxSkew": 1}],
        "replicas": 1_000_000,
    }
    objects = render({"worker": worker})
    spec, own = pod(objects, "worker")["spec"], container(objects, "worker")
    assert spec["volumes"][-1:] == worker["volumes"]
    assert own["volumeMounts"][1:] == worker["volumeMounts"]  # In place of the chart's /tmp.
    assert (own["env"][1:], own["envFrom"]) == (worker["env"], worker["envFrom"])
    assert (spec["serviceAccountName"], spec["automountServiceAccountToken"]) == ("reader", True)
    assert spec["topologySpreadConstraints"] == worker["topologySpreadConstraints"]
    assert objects["Deployment/pool-feedline-worker"]["spec"]["replicas"] == 1_000_000


@pytest.mark.parametrize(
    ("worker", "name", "is_created", "has_token"),
    [
        ({"serviceAccountName": "ours"}, "ours", False, True),
        ({"serviceAccountName": "a", "serviceAccount": {"mountToken": False}}, "a", False, False),
        ({"serviceAccount": {"create": True}}, "pool-feedline-worker", True, False),
        ({"serviceAccountName": "7", "serviceAccount": {"create": True}}, "7", True, False),
        ({"serviceAccount": {"mountToken": True}}, None, False, True),
        ({"serviceAccount": None, "secrets": None, "cache": None}, None, False, False),
    ],
)
def test_only_workers_get_the_service_account(worker, name, is_created, has_token):
    objects = render({"worker": worker})
    accounts = [key for key in objects if key.startswith("ServiceAccount/")]
    assert accounts == [f"ServiceAccount/{name}"] * is_created
    for role in ROLES:
        spec = pod(objects, role)["spec"]
        found = spec.get("serviceAccountName"), spec["automountServiceAccountToken"]
        assert found == ((name, has_token) if role == "worker" else (None, False))


def test_a_created_service_account_has_its_annotations_as_written():
    annotations = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/{{ a }}", "number": "7"}
    objects = render({"worker.serviceAccount": {"create": True, "annotations": annotations}})
    assert objects["ServiceAccount/pool-feedline-worker"]["metadata"]["annotations"] == annotations


def mounted(objects, path):
    """The worker's volume at that path, without its name, and whether it is read-only."""
    (mount,) = (m for m in container(objects, "worker")["volumeMounts"] if m["mountPath"] == path)
    volumes = {v.pop("name"): v for v in map(dict, pod(objects, "worker")["spec"]["volumes"])}
    return volumes[mount["name"]], mount.get("readOnly", False)


def test_secrets_reach_workers_alone_as_variables_or_as_files():
    secrets = [{"name": "keys"}, {"name": "1", "mountPath": "/a"}, {"name": "b", "mountPath": "/b"}]
    own = {"configMapRef": {"name": "settings"}}
    objects = render({"worker": {"secrets": secrets, "envFrom": [own]}})
    assert container(objects, "worker")["envFrom"] == [own, {"secretRef": {"name": "keys"}}]
    assert mounted(objects, "/a") == ({"secret": {"secretName": "1"}}, True)
    assert mounted(objects, "/b") == ({"secret": {"secretName": "b"}}, True)
    for role in ("broker", "test"):
        assert pod(objects, role) == pod(render(), role)


def test_a_cache_in_an_empty_dir_has_a_limit_and_leaves_home_writable():
    objects = render({"worker.cache": {"type": "emptyDir", "sizeLimit": "1.5Ti"}})
    assert mounted(objects, "/tmp/feedline-cache") == ({"emptyDir": {"sizeLimit": "1.5Ti"}}, False)
    assert mounted(objects, "/tmp") == ({"emptyDir": {}}, False)
    assert "fsGroup" not in pod(objects, "worker")["spec"]["securityContext"]


def test_a_cache_on_a_claim_belongs_to_the_workers_group():
    data = {"name": "data", "persistentVolumeClaim": {"claimName": "data", "readOnly": True}}
    objects = render({**CLAIM, "worker.cache.mountPath": "/cache", "worker.volumes": [data]})
    assert mounted(objects, "/cache") == ({"persistentVolumeClaim": {"claimName": "fast"}}, False)
    context = pod(objects, "worker")["spec"]["securityContext"]
    assert context["fsGroup"] == context["runAsGroup"] == 10001
    assert "fsGroup" not in pod(objects, "broker")["spec"]["securityContext"]
    objects = render({**EVERYTHING, **CLAIM, "podSecurityContext.fsGroup": 5})
    assert pod(objects, "worker")["spec"]["securityContext"]["fsGroup"] == 5


def test_a_cache_on_the_host_is_a_folder_of_its_own_that_is_given_to_the_workers_user():
    cache = {"type": "hostPath", "hostPath": "/mnt/"}
    objects = render({"worker.cache": cache, "podSecurityContext.runAsUser": 1000680000})
    folder = {"path": "/mnt/feedline-ml-pool", "type": "DirectoryOrCreate"}
    assert mounted(objects, "/tmp/feedline-cache") == ({"hostPath": folder}, False)
    (first,) = pod(objects, "worker")["spec"]["initContainers"]
    assert first["volumeMounts"] == [{"name": "feedline-cache", "mountPath": "/cache"}]
    assert first["command"] == ["chown", "1000680000", "/cache"]
    assert first["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["CHOWN"]}
    assert first["image"] == container(objects, "worker")["image"]


def test_the_manuals_values_are_accepted():
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.S)
    assert blocks
    for block in blocks:
        assert pod(render(yaml.safe_load(block)), "worker") != pod(render(), "worker")


def test_the_image_and_security_contexts_apply_to_every_pod():
    image = {"repository": "r:5000/f", "tag": "1.10", "pullPolicy": "Never", "pullSecrets": ["s"]}
    contexts = {"podSecurityContext.runAsUser": None, "securityContext.runAsUser": 1000680000}
    objects = render({"image": image, **contexts})
    for role in ROLES:
        spec, own = pod(objects, role)["spec"], container(objects, role)
        assert (own["image"], own["imagePullPolicy"]) == ("r:5000/f:1.10", "Never")
        assert spec["imagePullSecrets"] == [{"name": "s"}]
        assert "runAsUser" not in spec["securityContext"]
        assert own["securityContext"]["runAsUser"] == 1000680000


def test_each_install_has_a_new_key_or_else_the_one_it_is_given():
    keys = {render()["Secret/pool-feedline-key"]["data"]["key"] for _ in range(2)}
    assert [base64.b64decode(key)[:16] for key in keys] == [b"feedline-key-v1:"] * 2
    objects = render({"key": {"existingSecret": "ours", "field": "pool.key"}})
    assert not any(name.startswith("Secret/") for name in objects)
    for role in ROLES:
        secret = pod(objects, role)["spec"]["volumes"][0]["secret"]
        assert secret == {"secretName": "ours", "items": [{"key": "pool.key", "path": "key"}]}


def test_the_services_port_reaches_those_who_dial_it():
    service = {"type": "NodePort", "port": 443, "nodePort": 30450, "annotations": {"a": "1"}}
    objects = render({"broker.service": service})
    found = objects["Service/pool-feedline-broker"]
    assert (found["spec"]["type"], found["metadata"]["annotations"]) == ("NodePort", {"a": "1"})
    assert found["spec"]["ports"] == [
        {"name": "pool", "port": 443, "targetPort": "pool", "nodePort": 30450}
    ]
    address = "tcp://pool-feedline-broker.ml.svc:443"
    assert f"--broker={address}" in container(objects, "worker")["args"]
    assert {"name": "FEEDLINE_BROKER", "value": address} in container(objects, "test")["env"]
    spec = render(EVERYTHING)["Service/pool-feedline-broker"]["spec"]
    assert spec["loadBalancerSourceRanges"] == ["192.0.2.0/24"]


def test_ipv6_changes_where_they_listen():
    assert container(render({"ipv6": True}), "broker")["args"] == [
        "--listen=tcp://[::]:7450",
        "--metrics-port=[::]:9450",
    ]


def test_the_disruption_budget():
    name, value = "PodDisruptionBudget/pool-feedline-worker", "worker.disruptionBudget"
    assert render()[name]["spec"]["maxUnavailable"] == "25%"
    assert render({value: {"maxUnavailable": 2}})[name]["spec"]["maxUnavailable"] == 2
    assert name not in render({value: {"enabled": False}})


def test_autoscaling_on_cpu():
    limits = {"minReplicas": 2, "maxReplicas": 9, "scaleDownSeconds": 60}
    objects = render({"autoscaling": {"mode": "cpu", "cpu": {"targetPercent": 55}, **limits}})
    spec = objects["HorizontalPodAutoscaler/pool-feedline-worker"]["spec"]
    target = objects["{kind}/{name}".format(**spec["scaleTargetRef"])]
    assert "replicas" not in target["spec"]
    assert (spec["minReplicas"], spec["maxReplicas"]) == (2, 9)
    assert spec["metrics"][0]["resource"]["target"]["averageUtilization"] == 55
    assert spec["behavior"]["scaleDown"]["stabilizationWindowSeconds"] == 60


def test_autoscaling_on_the_backlog():
    objects = render({**BACKLOG, "autoscaling.minReplicas": 0})
    spec = objects["ScaledObject/pool-feedline-worker"]["spec"]
    assert "replicas" not in objects[f"Deployment/{spec['scaleTargetRef']['name']}"]["spec"]
    assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (0, 16)
    metadata = spec["triggers"][0]["metadata"]
    assert (metadata["serverAddress"], metadata["threshold"]) == ("http://prometheus:9090", "4")
    assert '{job="ml/pool-feedline"}' in metadata["query"]

    backlog = {
        "prometheusAddress": "https://p",
        "selector": 'job=~"50%s"',
        "metadata": {"authModes": "bearer"},
        "authenticationRef": {"name": "token"},
    }
    objects = render({"autoscaling": {"mode": "backlog", "backlog": backlog}})
    (trigger,) = objects["ScaledObject/pool-feedline-worker"]["spec"]["triggers"]
    assert trigger["metadata"]["query"].count('{job=~"50%s"}') == 2
    assert trigger["metadata"]["authModes"] == "bearer"
    assert trigger["authenticationRef"] == {"name": "token"}


def test_the_network_policy_opens_each_port_to_those_listed_alone():
    def admitted(trainers, monitoring):
        policy = {"enabled": True, "trainers": trainers, "monitoring": monitoring}
        rules = render({"networkPolicy": policy})["NetworkPolicy/pool-feedline"]["spec"]["ingress"]
        return {port["port"]: rule["from"] for rule in rules for port in rule["ports"]}

    alone = admitted([], [])
    ports = {role: container(render(), role)["ports"] for role in ("broker", "worker")}
    assert set(alone) == {own[0]["containerPort"] for own in ports.values()}
    outside, watchers = {"ipBlock": {"cidr": "192.0.2.0/24"}}, {"namespaceSelector": {}}
    assert admitted([outside], [watchers]) == {
        **{port: [*peers, outside] for port, peers in alone.items()},
        ports["worker"][1]["containerPort"]: [watchers],
    }


def test_the_monitors_find_the_pool_and_the_example_job():
    monitors = {"enabled": True, "interval": "5s", "trainers": {"namespaces": ["vision", "ml"]}}
    objects = render({"monitoring": {"labels": {"release": "stack"}, "podMonitors": monitors}})
    own, trainers = (objects[f"PodMonitor/pool-feedline{end}"] for end in ("", "-trainers"))
    assert selects({"release": "stack"}, own)
    assert selects({"release": "stack"}, trainers)
    assert own["spec"]["podMetricsEndpoints"] == [{"port": "metrics", "interval": "5s"}]
    assert trainers["spec"]["namespaceSelector"] == {"matchNames": ["ml", "vision"]}

    job = yaml.safe_load((ROOT / "examples/training-job.yaml").read_text())["spec"]["template"]
    assert selects(trainers["spec"]["selector"]["matchLabels"], job)
    assert f"Secret/{job['spec']['volumes'][0]['secret']['secretName']}" in objects
    broker = job["spec"]["containers"][0]["env"][0]["value"].replace(":7", ".ml.svc:7")
    assert f"--broker={broker}" in container(objects, "worker")["args"]

    monitors["trainers"] = {"enabled": False}
    assert "PodMonitor/pool-feedline-trainers" not in render({"monitoring.podMonitors": monitors})


def test_the_rules_and_dashboards_are_the_projects_own_files_even_when_packaged(tmp_path):
    run("helm", "package", CHART, "--destination", tmp_path)
    values = {**EVERYTHING, "monitoring.dashboards.annotations": {"folder": "ML"}}
    text = helm("template", "pool", *tmp_path.iterdir(), values=values)
    objects = {found["kind"]: found for found in yaml.safe_load_all(text) if found}
    rules = yaml.safe_load((ROOT / "dashboards/alerts.yaml").read_text())
    assert objects["PrometheusRule"]["spec"] == rules
    boards = objects["ConfigMap"]
    assert {name: json.loads(text) for name, text in boards["data"].items()} == {
        file.name: json.loads(file.read_text()) for file in (ROOT / "dashboards").glob("*.json")
    }
    assert selects({"grafana_dashboard": "1"}, boards)
    assert boards["metadata"]["annotations"] == {"folder": "ML"}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"workers.replicas": 2}, "workers"),
        ({"worker.replica": 2}, "replica"),
        ({"worker.replicas": -1}, "worker.replicas"),
        ({"worker.executors": "many"}, "worker.executors"),
        ({"worker.resources.limits.cpu": "4 cores"}, "worker.resources.limits.cpu"),
        ({"worker.resources.limits.cpu": None}, "worker.resources.limits.cpu"),
        ({"worker.resources.limit.cpu": 2}, "limit"),
        ({"worker.env": {"A": "b"}}, "worker.env"),
        ({"worker.env": [{"name": "A", "value": 1}]}, "worker.env.0.value"),
        ({"worker.volumeMounts": [{"name": "data"}]}, "mountPath"),
        ({"worker.disruptionBudget.maxUnavailable": "half"}, "maxUnavailable"),
        ({"worker.serviceAccount.annotations": {"a": "b"}}, "worker.serviceAccount.create"),
        ({"worker.secrets": ["bucket"]}, "worker.secrets.0"),
        ({"worker.secrets": [{"name": "a", "mountPath": "/etc/feedline/a"}]}, "worker.secrets"),
        ({"worker.cache.type": "disk"}, "worker.cache.type"),
        ({"worker.cache.sizeLimit": "50GB"}, "worker.cache.sizeLimit"),
        ({"worker.cache.mountPath": "cache"}, "worker.cache.mountPath"),
        ({"worker.cache.type": "hostPath"}, "worker.cache.hostPath"),
        ({"worker.cache.type": "claim"}, "worker.cache.claimName"),
        ({**EVERYTHING, **CLAIM}, 'volume "data"; give its claim readOnly'),
        ({"image.tag": 1.10}, "image.tag"),
        ({"key.existingSecret": "a: b"}, "key.existingSecret"),
        ({"broker.service.port": 70000}, "broker.service.port"),
        ({"broker.service.nodePort": 30450}, "broker.service.type"),
        ({"autoscaling.mode": "keda"}, "autoscaling.mode"),
        ({"autoscaling.minReplicas": 20}, "autoscaling.maxReplicas"),
        ({"autoscaling": {"mode": "cpu", "minReplicas": 0}}, "autoscaling.minReplicas"),
        ({**EVERYTHING, "worker.executors": 1, "worker.resources": None}, "worker.resources"),
        ({"autoscaling.mode": "backlog"}, "autoscaling.backlog.selector"),
        ({**BACKLOG, "autoscaling.backlog.prometheusAddress": ""}, "prometheusAddress"),
        ({"networkPolicy.trainers": [{"cidr": "192.0.2.0/24"}]}, "networkPolicy.trainers"),
        ({"monitoring.podMonitors.interval": 15}, "podMonitors.interval"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, named):
    with pytest.raises(Refused, match=named):
        render(values)
