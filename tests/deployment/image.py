"""Builds the image with buildah, and runs the chart's pods from it as a kubelet would."""

import base64
import functools
import hashlib
import json
import os
import shutil
import ssl
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import psutil

from chart import ROOT, Refused, run
from processes import eventually

STORE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "feedline/images")

# Its arguments are the root, then each mount's source, target and mode, then -- and the command.
_ENTER = """
root=$1; shift
mount --bind "$root" "$root"
while [ "$1" != -- ]; do
  [ -e "$root$2" ] || if [ -d "$1" ]; then mkdir -p "$root$2"; else touch "$root$2"; fi
  mount -o "bind,$3" "$1" "$root$2"
  shift 3
done
shift
mount -t proc none "$root/proc"
mount --rbind /dev "$root/dev"
mount -o remount,bind,ro "$root"
exec chroot "$root" "$@"
"""


def buildah(*arguments):
    return run("buildah", f"--root={STORE}", "--storage-driver=vfs", *arguments).strip()


def _exists(image):
    try:
        return bool(buildah("images", "--quiet", image))
    except Refused:
        return False


def share_certificates(root):
    """Makes pip in that root trust those that this host does."""
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/trusted.crt")
    (root / "etc/pip.conf").write_text("[global]\ncert = /etc/trusted.crt\n")


def _make_base(name):
    work = buildah("from", "scratch")
    root = Path(buildah("mount", work))
    run("debootstrap", "--variant=minbase", "bookworm", root)
    run("chroot", root, "apt-get", "clean")
    share_certificates(root)
    buildah("commit", "--rm", work, name)


def bare_debian():
    name = "localhost/bare-debian"
    if not _exists(name):
        _make_base(name)
    return name


def shared_ccache():
    """buildah's flag for a container that compiles to use this host's objects."""
    return f"--volume={run('ccache', '--get-config=cache_dir').strip()}:/root/.cache/ccache"


def build(name, context, *flags):
    buildah("build", "--isolation=chroot", "--pull-never", f"--tag={name}", *flags, context)


@functools.cache  # An edit during a run must not remove the image that its tests use.
def current():
    """The image of the present sources. That takes minutes, so it is kept until they change."""
    kept = [
        line[1:] for line in (ROOT / ".dockerignore").read_text().split("\n") if line[:1] == "!"
    ]
    kept.remove("README.md")  # It is only the package's description.
    listing = "git", "ls-files", "-co", "--exclude-standard", "Dockerfile", ".dockerignore", *kept
    files = [ROOT / name for name in sorted(run(*listing, cwd=ROOT).splitlines())]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files if file.exists()))
    name = f"localhost/feedline:{digest.hexdigest()[:16]}"
    if not _exists(name):
        for old in buildah("images", "--format={{.Name}}:{{.Tag}}").split():
            if old.startswith("localhost/feedline:"):
                buildah("rmi", "--force", old)
        build(name, ROOT, f"--build-arg=BASE_IMAGE={bare_debian()}", shared_ccache())
    return name


class Unpacked:
    def __init__(self, stack, image):
        work = buildah("from", "--pull-never", image)
        stack.callback(buildah, "rm", work)
        self.root = Path(buildah("mount", work))
        self.config = json.loads(buildah("inspect", "--type=image", image))["OCIv1"]["config"]


class Pod(subprocess.Popen):
    """Its command is process 1, on a read-only root, as the pod's user and with no capability."""

    def __init__(self, image, spec, host, folder, objects, hosts_line):
        self.host, (self._container,) = host, spec["containers"]
        folder.mkdir()
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{hosts_line}\n")
        (folder / "nsswitch.conf").write_text("hosts: files\n")
        mounts = [
            word for n in ("hosts", "nsswitch.conf") for word in (folder / n, f"/etc/{n}", "ro")
        ]
        volumes = {v["name"]: _make_volume(v, folder / v["name"], objects) for v in spec["volumes"]}
        for mount in self._container["volumeMounts"]:
            mode = "ro" if mount.get("readOnly") else "rw"
            mounts += [volumes[mount["name"]], mount["mountPath"], mode]
        identity = spec["securityContext"]
        command = [
            "setpriv", f"--reuid={identity['runAsUser']}", f"--regid={identity['runAsGroup']}",
            "--clear-groups", "--no-new-privs", "--bounding-set=-all",
            "env", "-i", *image.config["Env"],
            *(f"{variable['name']}={variable['value']}" for variable in self._container["env"]),
            *self._container["command"], *self._container.get("args", ()),
        ]  # fmt: skip
        isolated = "unshare", "--mount", "--pid", "--fork", "sh", "-ec", _ENTER, "sh"
        self._log = folder / "log"
        with self._log.open("w") as log:
            arguments = [*host.prefix, *isolated, image.root, *mounts, "--", *command]
            super().__init__(arguments, stdout=log, stderr=log)

    def log(self):
        return self._log.read_text()

    def first_process(self):
        return eventually(psutil.Process(self.pid).children)[0]

    def end(self):
        if self.poll() is None:
            for process in psutil.Process(self.pid).children():
                process.kill()
        self.wait()

    def probe(self, kind):
        """The HTTP status, or None if there is no answer."""
        request = self._container[f"{kind}Probe"]["httpGet"]
        ports = {port["name"]: port["containerPort"] for port in self._container["ports"]}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.host.ip}:{ports[request['port']]}{request['path']}"
        try:
            with direct.open(url, timeout=5) as answer:
                return answer.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None


def _make_volume(volume, folder, objects):
    if "hostPath" in volume:
        return volume["hostPath"]["path"]
    folder.mkdir()
    folder.chmod(0o777)
    for item in volume.get("secret", {}).get("items", ()):
        data = objects[f"Secret/{volume['secret']['secretName']}"]["data"]
        (folder / item["path"]).write_bytes(base64.b64decode(data[item["key"]]))
    return folder
