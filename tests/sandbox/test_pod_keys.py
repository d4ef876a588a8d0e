"""subPath, CSI and NFS volumes, envFrom and pod metadata, from the preview to pods that execute."""

import builders
from rehearsal import Rehearsal
from trainstack.cli.sandbox import start

NFS = {"server": "nas.example.com", "path": "/export"}
BUCKET = {"driver": "bucket.csi.example.com", "volumeAttributes": {"bucketName": "corpus"}}


def job(script, **keys):
    return builders.job(image="python:3.12-slim", command=["sh", "-ec", script], maxRestarts=0, **keys)


def test_a_later_job_reads_what_an_earlier_one_wrote(new_sandbox, tmp_path):
    write = job(
        "echo nfs > /home/ml/a; echo csi > /bucket/b; echo claim > /workspace/c",
        workspace={"size": "1Gi"},
        volumes={
            "home": {"mountPath": "/home/ml", "subPath": "users/ml", "nfs": NFS},
            "bucket": {"mountPath": "/bucket", "csi": BUCKET},
        },
    )
    read = job(
        "echo `cat /all/users/ml/a /bucket/b /written/c` $FLAG_level; ! touch /bucket/b",
        after=["write"],
        waitFor="finish",
        volumes={
            "all": {"mountPath": "/all", "nfs": NFS},
            "bucket": {"mountPath": "/bucket", "readOnly": True, "csi": BUCKET},
            "written": {"mountPath": "/written", "workspaceOf": "write"},
        },
        envFrom=[{"configMapRef": {"name": "flags"}, "prefix": "FLAG_"}],
        podLabels={"example.com/centre": "ml"},
    )
    data = builders.cluster("none", runtime={"recipe": "plain"}, jobs={"write": write, "read": read})
    data["teams"]["research"]["createNamespace"] = False
    box = new_sandbox()
    (tmp_path / "cluster.yaml").write_text(builders.documents.dump([data]))
    start(box, tmp_path / "cluster.yaml", execute=True)
    stack = Rehearsal(box, tmp_path).write(data)
    stack.api.patch(
        builders.manifest("v1", "ConfigMap", "flags", {"namespace": "research"}), {"data": {"level": "9"}}
    )
    stack.pulumi("up", "--yes")
    assert "] nfs csi claim 9" in stack.run("trainstack", "logs", "cluster.yaml", "read")
    assert stack.pods("read")[0]["metadata"]["labels"]["example.com/centre"] == "ml"
