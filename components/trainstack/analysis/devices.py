"""Devices that a Node's allocatable does not count, as resources that pods can be packed by."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from trainstack.findings import Manifest
from trainstack.kube import device_classes
from trainstack.kube.device_classes import GROUP, Slices, Supply
from trainstack.kube.placement import NodeGroup
from trainstack.kube.pods import dig
from trainstack.kube.quantity import UNIT, Resources

#: Follows a class's name, to make the resource that stands for its devices.
CLAIMED = " devices"
#: Any class can be asked for as an extended resource of this prefix.
_IMPLICIT = "deviceclass.resource.kubernetes.io/"
#: NVIDIA's driver installs this class, which serves nvidia.com/gpu.
_NVIDIA_CLASS, _NVIDIA_GPU = "gpu.nvidia.com", "nvidia.com/gpu"
_COUNTED_REQUEST = {"name", "deviceClassName", "allocationMode", "count"}


class DeviceClaim(NamedTuple):
    """What one entry of a pod's resourceClaims takes."""

    #: By class, the devices that it takes at least.
    devices: Counter[str]
    #: Why it may take more, or particular ones.
    uncertainty: str | None = None


class Devices:
    """A cluster's DeviceClasses, ResourceSlices and claim templates, read as resources of its nodes."""

    def __init__(
        self, objects: Mapping[tuple[str, str], Sequence[Manifest]], groups: list[NodeGroup]
    ) -> None:
        #: By name, and then by namespace. One without a namespace goes wherever it is applied.
        self.templates: dict[str, dict[str | None, Manifest]] = {}
        for each in objects.get((GROUP, "ResourceClaimTemplate"), ()):
            self.templates.setdefault(each["metadata"]["name"], {})[each["metadata"].get("namespace")] = each
        #: By namespace and name, the templates that the driver will make for a cluster file's ComputeDomains.
        self._channels: set[tuple[str, str]] = set()
        classes = {each["metadata"]["name"]: each for each in objects.get((GROUP, "DeviceClass"), ())}
        slices = objects.get((GROUP, "ResourceSlice"), ())

        #: By extended resource, the class that serves it on nodes that do not advertise it.
        self._served_by = {_IMPLICIT + name: name for name in classes}
        if _NVIDIA_CLASS not in classes and any(
            dig(each, "spec", "driver") == _NVIDIA_CLASS for each in slices
        ):
            self._served_by[_NVIDIA_GPU] = _NVIDIA_CLASS
        for name, each in classes.items():
            if resource := dig(each, "spec", "extendedResourceName"):
                self._served_by[resource] = name
        claims = (_claim(each) for namesakes in self.templates.values() for each in namesakes.values())
        self._claimed = {name for claim in claims for name in claim.devices}
        listed = Slices(slices)
        self._supplies: dict[str, Supply] = {
            name: listed.supply(name, classes.get(name))
            for name in sorted({*self._claimed, *self._served_by.values()})
        }
        self._advertised = {name for group in groups for name, nanos in group.allocatable.items() if nanos}
        #: The nodes, with their devices among their resources.
        self.node_groups = [self._with_devices(group) for group in groups] if slices else groups
        #: The nodes that advertise each GPU several times, with the feature that does so.
        self.sharing = {
            g: feature for g in self.node_groups if (feature := device_classes.shared_by_labels(g.labels))
        }

    def _with_devices(self, group: NodeGroup) -> NodeGroup:
        resources = {name + CLAIMED: name for name in sorted(self._claimed)} | self._served_by
        devices = {
            resource: by_node[group.name] * UNIT
            for resource, name in resources.items()
            if (by_node := self._supplies[name].by_node) and not group.allocatable.get(resource)
        }
        return replace(group, allocatable=group.allocatable | devices)

    def expect_channel(self, compute_domain: Manifest) -> None:
        """Take the claims of one of our ComputeDomains as met: only pods that have a whole node make one."""
        template = compute_domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        self._channels.add((compute_domain["metadata"]["namespace"], template))

    def claim(self, namespace: str, entry: Manifest) -> DeviceClaim:
        """Read an entry of a pod's resourceClaims."""
        name = entry.get("resourceClaimTemplateName")
        if not name:
            return DeviceClaim(
                Counter(), f"all pods share the ResourceClaim {entry.get('resourceClaimName')}"
            )
        if (namespace, name) in self._channels:
            return DeviceClaim(Counter())
        namesakes = self.templates.get(name, {})
        template = namesakes.get(namespace) or namesakes.get(None)
        return (
            _claim(template)
            if template
            else DeviceClaim(Counter(), f"ResourceClaimTemplate {name} was not given")
        )

    def claimed(self, namespace: str, pod: Manifest) -> Counter[str]:
        """By class, the devices that one pod claims at least."""
        return sum(
            (self.claim(namespace, entry).devices for entry in pod.get("resourceClaims", ())), Counter()
        )

    def quota_usage(self, namespace: str, pod: Manifest) -> Resources:
        """What one pod's claims count for in a ResourceQuota."""
        claims = sum("resourceClaimTemplateName" in entry for entry in pod.get("resourceClaims", ()))
        devices = self.claimed(namespace, pod).items()
        usage = {f"{name}.deviceclass.{GROUP}/devices": count * UNIT for name, count in devices}
        return usage | {f"count/resourceclaims.{GROUP}": claims * UNIT}

    def is_uncounted(self, resource: str) -> bool:
        """Whether nodes may have a resource although nothing says how much."""
        if resource in self._advertised:
            return False
        if name := self._served_by.get(resource):
            return self._supplies[name].by_node is None
        return resource.startswith(_IMPLICIT) or device_classes.is_scheduler_made(resource)

    def to_pack(self, namespace: str, pod: Manifest, requests: Resources) -> Resources:
        """A pod's requests with the devices that it claims, less all that cannot be counted."""
        if "resourceClaims" not in pod and requests.keys() <= self._advertised:
            return requests
        claimed = self.claimed(namespace, pod).items()
        return {name: nanos for name, nanos in requests.items() if not self.is_uncounted(name)} | {
            name + CLAIMED: count * UNIT
            for name, count in claimed
            if self._supplies[name].by_node is not None
        }

    def uncertainties(self, claim: DeviceClaim) -> Iterator[str]:
        """Why a claim that fits by count may still not be met."""
        if claim.uncertainty:
            yield claim.uncertainty
        for name in claim.devices:
            yield from self._uncertainties_of_class(name)

    def uncertainties_of_resource(self, resource: str) -> Iterator[str]:
        """Why a request for an extended resource that only a DeviceClass serves may not be met."""
        if resource in self._advertised:
            return
        if name := self._served_by.get(resource):
            yield from self._uncertainties_of_class(name)
            if name in self._claimed:
                yield f"claims of class {name} take the same devices"
        elif resource.startswith(_IMPLICIT):
            yield f"DeviceClass {resource.removeprefix(_IMPLICIT)} was not given"

    def _uncertainties_of_class(self, name: str) -> Iterator[str]:
        supply = self._supplies[name]
        if supply.uncertainty:
            yield supply.uncertainty
        for other in sorted(self._claimed - {name}):
            if supply.members & self._supplies[other].members:
                yield f"classes {name} and {other} have devices in common"


def _claim(template: Manifest) -> DeviceClaim:
    spec = dig(template, "spec", "spec", "devices") or {}
    devices: Counter[str] = Counter()
    unread = sorted(key for key in spec if key not in ("requests", "config") and spec[key])
    for request in spec.get("requests", ()):
        exact = request.get("exactly", request)
        unread += sorted(key for key in exact if key not in _COUNTED_REQUEST and exact[key])
        if exact.get("allocationMode", "ExactCount") != "ExactCount":
            unread.append(f"allocationMode {exact['allocationMode']}")
        elif "deviceClassName" in exact and not exact.get("adminAccess"):
            devices[exact["deviceClassName"]] += max(exact.get("count", 1), 1)
    uncertainty = f"ResourceClaimTemplate {template['metadata']['name']} has {', '.join(unread)}"
    return DeviceClaim(devices, uncertainty if unread else None)
