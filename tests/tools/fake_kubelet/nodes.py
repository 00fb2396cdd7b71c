"""The two fake nodes, as the API server sees them."""

import threading
import time

from fake_kubelet.api import GPU_RESOURCE, LOOPBACK, ApiServer, Json, timestamp
from fake_kubelet.host import GPUS_BY_NODE, Host
from fake_kubelet.pod import Pod
from fake_kubelet.pod_data import PodData

LEASES_URL = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


class Nodes:
    def __init__(self, api: ApiServer, host: Host, log_port: int) -> None:
        self.pods: dict[str, Pod] = {}
        self._api = api
        self._host = host
        self._log_port = log_port

    def on_pod(self, change: str, manifest: Json) -> None:
        """Start each new pod that is bound to one of the nodes, and pass changes on to the running ones."""
        uid = manifest["metadata"]["uid"]
        if uid in self.pods:
            pod = self.pods[uid]
            pod.data.metadata = manifest["metadata"]
            pod.data.spec = manifest["spec"]
            if change == "DELETED":
                pod.deleted = True
                del self.pods[uid]
        elif change != "DELETED" and manifest["spec"].get("nodeName") in GPUS_BY_NODE:
            self.pods[uid] = Pod(PodData(self._api, manifest, self._host.state), self._host)
            threading.Thread(target=self.pods[uid].run).start()

    def on_claim(self, change: str, claim: Json) -> None:
        """Provision a host folder for each new claim of the `standard` storage class."""
        metadata, spec = claim["metadata"], claim["spec"]
        if change == "DELETED" or spec.get("storageClassName") != "standard" or "volumeName" in spec:
            return
        name = f"pvc-{metadata['uid']}"
        volume = {
            "accessModes": spec["accessModes"],
            "storageClassName": "standard",
            "capacity": spec["resources"]["requests"],
            "hostPath": {"path": str(self._host.state / name)},
            "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
        }
        self._api.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": volume})

    def heartbeat(self) -> None:
        for name, gpus in GPUS_BY_NODE.items():
            self._register(name, gpus)
            lease = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": timestamp()}
            if not self._api.call("PATCH", f"{LEASES_URL}/{name}", {"spec": lease}):
                self._api.call("POST", LEASES_URL, {"metadata": {"name": name}, "spec": lease})
        time.sleep(9)

    def _register(self, name: str, gpus: int) -> None:
        labels = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            f"{GPU_RESOURCE}.present": "true" if gpus else "false",
        }
        capacity = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "110"}
        taints = []
        if gpus:
            capacity[GPU_RESOURCE] = str(gpus)
            taints.append({"key": GPU_RESOURCE, "value": "present", "effect": "NoSchedule"})
        status = {
            "capacity": capacity,
            "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._log_port}},
            "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp()}],
        }
        node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}}
        self._api.call("POST", "/api/v1/nodes", node)
        self._api.call("PATCH", f"/api/v1/nodes/{name}/status", {"status": status})
