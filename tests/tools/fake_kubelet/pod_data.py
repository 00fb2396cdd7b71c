"""Resolves a pod's references to Secrets, ConfigMaps, volumes and its own fields."""

import base64
import contextlib
import re
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

from fake_kubelet.api import LOOPBACK, ApiServer, Json, timestamp


class WaitingError(Exception):
    """A container cannot start yet. `reason` is one of the kubelet's."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def expand(text: str, variables: dict[str, str]) -> str:
    """Replace $(NAME) and $$ as Kubernetes does in commands and env values."""

    def replace(match: re.Match[str]) -> str:
        return "$" if match[0] == "$$" else variables.get(match[1], match[0])

    return re.sub(r"\$\$|\$\(([^)]*)\)", replace, text)


class PodData:
    """A pod's latest manifest, its folder on the host, and the objects that it refers to."""

    def __init__(self, api: ApiServer, manifest: Json, state: Path) -> None:
        self.api = api
        self.metadata = manifest["metadata"]
        self.spec = manifest["spec"]
        self.namespace = self.metadata["namespace"]
        self.name = self.metadata["name"]
        self.uid = self.metadata["uid"]
        self.namespace_url = f"/api/v1/namespaces/{self.namespace}"
        self.base_status: Json = {"startTime": timestamp(), "hostIP": LOOPBACK, "podIP": LOOPBACK}
        self.folder = state / f"{self.namespace}_{self.name[:100]}_{self.uid}"
        self.folder.mkdir(parents=True)

    def report_failure(self, message: str) -> None:
        event = {
            "metadata": {"generateName": "process-node."},
            "involvedObject": {"kind": "Pod", "name": self.name, "namespace": self.namespace, "uid": self.uid},
            "lastTimestamp": timestamp(),
            "type": "Warning",
            "reason": "Failed",
            "message": message,
        }
        with contextlib.suppress(HTTPError):
            self.api.call("POST", f"{self.namespace_url}/events", event)

    def variables(self, container: Json) -> dict[str, str]:
        """Return the environment variables that a container's spec asks for."""
        variables = {}
        for source in container.get("envFrom", []):
            kind = "secret" if "secretRef" in source else "configMap"
            for key, value in self._read(kind, source[f"{kind}Ref"]).items():
                variables[source.get("prefix", "") + key] = value.decode()
        for variable in container.get("env", []):
            if "valueFrom" in variable:
                value = self._value_from(variable["valueFrom"])
            else:
                value = expand(variable.get("value", ""), variables)
            if value is not None:
                variables[variable["name"]] = value
        return variables

    def volume(self, name: str) -> tuple[Path, bool]:
        """Return the host path behind a volume, filling it on first use, and whether it is writable."""
        volume = next(volume for volume in self.spec["volumes"] if volume["name"] == name)
        if "persistentVolumeClaim" in volume:
            claim = volume["persistentVolumeClaim"]
            return _host_path(self._claimed_volume(claim["claimName"])), not claim.get("readOnly")
        if "hostPath" in volume:
            return _host_path(volume), True

        kind = next(key for key in volume if key != "name")
        folder = self.folder / "volumes" / name
        if not folder.exists():
            for path, content in self._volume_files(kind, volume[kind]).items():
                file = folder / path
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
                file.chmod(volume[kind].get("defaultMode", 0o644))
        return folder, kind == "emptyDir"

    def _value_from(self, source: Json) -> str | None:
        [(kind, reference)] = source.items()
        if kind == "fieldRef":
            return self._field(reference["fieldPath"])
        if kind == "resourceFieldRef":
            raise WaitingError("CreateContainerConfigError", "process_node does not support resourceFieldRef")
        entries = self._read(kind.removesuffix("KeyRef"), reference)
        if reference["key"] in entries:
            return entries[reference["key"]].decode()
        if reference.get("optional"):
            return None
        raise WaitingError("CreateContainerConfigError", f"couldn't find key {reference['key']} in {reference['name']}")

    def _field(self, path: str) -> str:
        """Look up a path such as `metadata.name` or `metadata.labels['team']`."""
        value: Any = {"metadata": self.metadata, "spec": self.spec, "status": self.base_status}
        dotted, _, key = path.removesuffix("']").partition("['")
        for part in filter(None, [*dotted.split("."), key]):
            value = value.get(part, {})
        return str(value or "")

    def _read(self, kind: str, reference: Json, reason: str = "CreateContainerConfigError") -> dict[str, bytes]:
        """Return the entries of a Secret or a ConfigMap."""
        name = reference.get("name") or reference["secretName"]
        resource = self.api.call("GET", f"{self.namespace_url}/{kind.lower()}s/{name}")
        if not resource and not reference.get("optional"):
            raise WaitingError(reason, f'{kind.lower()} "{name}" not found')
        if kind == "secret":
            return _decode(resource.get("data", {}))
        texts = {key: text.encode() for key, text in resource.get("data", {}).items()}
        return _decode(resource.get("binaryData", {})) | texts

    def _claimed_volume(self, claim_name: str) -> Json:
        claim = self.api.call("GET", f"{self.namespace_url}/persistentvolumeclaims/{claim_name}")
        return self.api.call("GET", f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")["spec"]

    def _volume_files(self, kind: str, source: Json) -> dict[str, bytes]:
        match kind:
            case "emptyDir":
                return {}
            case "projected":
                files = {}
                for projection in source["sources"]:
                    [(inner_kind, inner_source)] = projection.items()
                    files |= self._volume_files(inner_kind, inner_source)
                return files
            case "serviceAccountToken":
                url = f"{self.namespace_url}/serviceaccounts/{self.spec['serviceAccountName']}/token"
                answer = self.api.call("POST", url, {"spec": {"expirationSeconds": 86400}})
                return {source["path"]: answer.get("status", {}).get("token", "").encode()}
            case "downwardAPI":
                items = [item for item in source["items"] if "fieldRef" in item]
                return {item["path"]: self._field(item["fieldRef"]["fieldPath"]).encode() for item in items}
            case "secret" | "configMap":
                entries = self._read(kind, source, reason="ContainerCreating")
                if "items" not in source:
                    return entries
                return {item["path"]: entries[item["key"]] for item in source["items"] if item["key"] in entries}
        raise WaitingError("ContainerCreating", f"process_node does not support {kind} volumes")


def _decode(entries: dict[str, str]) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in entries.items()}


def _host_path(volume: Json) -> Path:
    source = volume.get("hostPath") or volume.get("local")
    if not source:
        raise WaitingError("ContainerCreating", "process_node supports only hostPath and local PersistentVolumes")
    path = Path(source["path"])
    if source.get("type") in ("Directory", "File") and not path.exists():
        raise WaitingError("ContainerCreating", f"hostPath type check failed: {path} does not exist")
    return path
