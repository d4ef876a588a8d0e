"""Write the `pools` section from a real cluster, or show where a cluster file differs from it."""

import argparse
import sys
from pathlib import Path

from trainstack.clouds.discovery import DiscoveredGroup, Unreadable, compare, of_nodes, section
from trainstack.findings import Invalid
from trainstack.kube import documents


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments of `discover`."""
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a cluster file to compare")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--eks", metavar="CLUSTER", help="read this EKS cluster's managed node groups")
    source.add_argument("--context", metavar="NAME", help="read the Nodes of this kubeconfig context")
    parser.add_argument("--region", help="with --eks; default: the file's location, else AWS's settings")
    parser.add_argument("--profile", help="with --eks: the AWS profile")
    parser.add_argument("--kubeconfig", metavar="PATH", help="with --context; default: as for kubectl")


def run(args: argparse.Namespace) -> int:
    """Print the cluster's pools, or compare a file with them. Exits 1 if they differ."""
    try:
        return _compare(args) if args.file else _write(args)
    except Invalid as error:
        print(error, file=sys.stderr)
    except (Unreadable, OSError) as error:
        print(f"trainstack discover: {error}", file=sys.stderr)
    return 2


def _read(args: argparse.Namespace, region: str | None = None) -> list[DiscoveredGroup]:
    for option, source in (("region", "eks"), ("profile", "eks"), ("kubeconfig", "context")):
        if getattr(args, option) and getattr(args, source) is None:
            raise Unreadable(f"--{option} goes with --{source}")
    if args.eks is not None:
        from trainstack.clouds.eks import discovery

        return discovery.read(args.eks, args.region or region, args.profile)
    return _read_nodes(args.context, args.kubeconfig)


def _read_nodes(context: str, paths: str | None) -> list[DiscoveredGroup]:
    from trainstack.live import kubeconfig
    from trainstack.live.api import Api
    from trainstack.live.snapshot import Denied, Unauthorized, Unreachable

    try:
        return of_nodes(list(Api(kubeconfig.load(paths, context)).list("v1", "Node")))
    except Unauthorized:
        raise Unreadable(f"context {context}: the credentials were rejected: log in again") from None
    except Denied:
        raise Unreadable(f"context {context}: this user may not list nodes") from None
    except Unreachable as error:
        raise Unreadable(f"cannot read nodes: {' '.join(str(error).split())}") from None


def _write(args: argparse.Namespace) -> int:
    document, notes = section(_read(args))
    if args.eks and not document["pools"]:
        notes.append("the cluster has no managed node groups; --context finds nodes of any kind")
    print(documents.dump([document]), end="")
    _tell(notes)
    return 0


def _compare(args: argparse.Namespace) -> int:
    from trainstack.clouds.eks.managed_group import region
    from trainstack.plan import plan_file

    plan = plan_file(args.file)
    differences, notes = compare(plan.pools, _read(args, region(plan.spec.cluster)), live=args.eks is None)
    print("\n".join(differences) or f"{args.file}: the pools match the cluster")
    _tell(notes)
    return 1 if differences else 0


def _tell(notes: list[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
