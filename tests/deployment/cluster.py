"""A real Kubernetes API server, with no nodes, on a host of its own."""

import contextlib
import json
import os
import subprocess

from chart import CHART, Refused, helm, run
from hosts import Site
from pools import free_port
from processes import eventually


class Cluster:
    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self._host = Site(stack).add_host()
        self._environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self._environment["KUBECONFIG"] = str(folder / "config")
        store, peers, api = (f"127.0.0.1:{free_port()}" for _ in range(3))
        self._start(
            "etcd", "--data-dir=etcd", "--unsafe-no-fsync",
            f"--listen-client-urls=http://{store}", f"--advertise-client-urls=http://{store}",
            f"--listen-peer-urls=http://{peers}", f"--initial-advertise-peer-urls=http://{peers}",
            f"--initial-cluster=default=http://{peers}",
        )  # fmt: skip
        token = os.urandom(16).hex()
        (folder / "tokens").write_text(f"{token},operator,1,system:masters\n")
        run("openssl", "genrsa", "-out", folder / "signing.key")
        self._start(
            "kube-apiserver", f"--etcd-servers=http://{store}", "--cert-dir=certificates",
            "--bind-address=127.0.0.1", f"--secure-port={api.partition(':')[2]}",
            "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            "--token-auth-file=tokens", "--authorization-mode=RBAC",
            "--service-account-key-file=signing.key", "--service-account-issuer=tests",
            "--service-account-signing-key-file=signing.key",
            "--disable-admission-plugins=ServiceAccount",  # No controller makes the default one.
        )  # fmt: skip
        server = {"server": f"https://{api}", "insecure-skip-tls-verify": True}
        config = {
            "clusters": [{"name": "own", "cluster": server}],
            "users": [{"name": "own", "user": {"token": token}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        }
        (folder / "config").write_text(json.dumps(config))
        eventually(self._is_ready, 100)

    def _start(self, *command):
        with (self._folder / f"{command[0]}.log").open("w") as log:
            server = subprocess.Popen([*self._host.prefix, *command], cwd=self._folder, stderr=log)
        self._stack.enter_context(server)
        self._stack.callback(server.kill)

    def _is_ready(self):
        with contextlib.suppress(Refused):
            return self.run("kubectl", "get", "--raw=/readyz")

    def run(self, *command, **options):
        return run(*self._host.prefix, *command, env=self._environment, **options)

    def deploy(self, verb, namespace, values=()):
        with self._host.entered():
            return helm(verb, "pool", CHART, "-n", namespace, values=values, env=self._environment)

    def create(self, manifest, *flags):
        return self.run("kubectl", "create", "-f-", *flags, input=json.dumps(manifest))

    def get(self, namespace, *what):
        return json.loads(self.run("kubectl", "get", "-n", namespace, "-ojson", *what))
