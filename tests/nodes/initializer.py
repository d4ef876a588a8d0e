"""Stands in for Trainer's model initializer: it fetches one object of a bucket from ENDPOINT."""

import os
from pathlib import Path
from urllib.request import urlretrieve

bucket_and_key = os.environ["STORAGE_URI"].removeprefix("s3://")
target = Path("/workspace/model", Path(bucket_and_key).name)
target.parent.mkdir(exist_ok=True)
urlretrieve(f"{os.environ['ENDPOINT']}/{bucket_and_key}", target)
