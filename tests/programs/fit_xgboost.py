"""Fits y = 10 x, where each worker has the rows of one x alone."""

import os

import numpy as np
import xgboost
from reporting import report
from xgboost.tracker import RabitTracker

task, workers = int(os.environ["DMLC_TASK_ID"]), int(os.environ["DMLC_NUM_WORKER"])
port = int(os.environ["DMLC_TRACKER_PORT"])
if task == 0:
    tracker = RabitTracker(workers, "0.0.0.0", port, sortby="task")
    tracker.start()
with xgboost.collective.CommunicatorContext(
    dmlc_tracker_uri=os.environ["DMLC_TRACKER_URI"],
    dmlc_tracker_port=port,
    dmlc_task_id=str(task),
    dmlc_retry=10,
):
    rows = xgboost.DMatrix(np.full((50, 1), task), label=np.full(50, 10 * task))
    model = xgboost.train({"eta": 1, "lambda": 0, "nthread": 1, "base_score": 0}, rows, 3)
    predicted = model.inplace_predict(np.arange(workers).reshape(-1, 1)).round().tolist()
report(task=task, device=os.environ["CUDA_VISIBLE_DEVICES"], predicted=predicted)
if task == 0:
    tracker.wait_for()
