"""Images on object storage, which has no hard links."""

import base64
from pathlib import PurePosixPath

from airflow_compass.store import Location
from tests.support.project import png
from tests.support.servers import completion


def test_runs_on_s3_share_one_copy_of_an_image_which_plan_mends(project, scripted, bucket):
    image = base64.b64encode(png("red")).decode()
    rows = project.jsonl("pictures.jsonl", [{"question": "Which?", "image": image, "answer": "red"}])
    server = scripted(lambda _: completion("red"))
    spec = {"work_dir": bucket, "datasets": [{"name": "pictures", "path": rows.name}]}
    assert project.run(models=[server.model()], **spec).status == 0
    [file] = project.samples(run=bucket)[0]["images"]
    Location.of(file).write(b"cut")

    assert project.run(models=[server.model(revision="2")], **spec).status == 0
    assert [image in str(call.body) for call in server.calls] == [True, True]
    images = [name for name in Location.of(bucket).find() if name.endswith(".png")]
    assert images == [f".images/{PurePosixPath(file).name}"]
