"""Stands in for sbatch, srun, sacct and scontrol, by the name that it is called under.

Jobs run one after another in the background. The first attempt of each is warned that its time is
up as soon as a run has saved an epoch, and runs again if it asks `scontrol` to requeue it.
"""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

JOB = "77"
REQUEUED = Path("requeued")


def sbatch(script):
    Path("submitted.sh").write_text(Path(script).read_text())
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.Popen([sys.executable, __file__, "schedule", "submitted.sh"], **quiet)
    print(f"Submitted batch job {JOB}")


def schedule(script):
    last = re.search(r"--array=0-(\d+)", Path(script).read_text())
    for index in range(int(last[1]) + 1 if last else 1):
        job = {"SLURM_JOB_ID": JOB}
        if last:
            job |= {"SLURM_ARRAY_JOB_ID": JOB, "SLURM_ARRAY_TASK_ID": str(index)}
        subprocess.run(["bash", script], env=os.environ | job | {"WARN": "1" * (index == 0)})
        if REQUEUED.exists() and index == 0:
            subprocess.run(["bash", script], env=os.environ | job)
    Path("ended").touch()


def srun(*words):
    with Path("job.log").open("a") as log:
        step = subprocess.Popen(words[words.index(sys.executable) :], stdout=log, stderr=log)
    while os.environ.get("WARN") and step.poll() is None:
        if list(Path().glob("**/resume/*.pt")):
            step.send_signal(signal.SIGUSR2)
            break
        time.sleep(0.01)
    step.wait()


def scontrol(action, job):
    REQUEUED.write_text(f"{action} {job}")


def sacct(*_):
    state = "COMPLETED" if Path("ended").exists() else "RUNNING"
    print(f"JobID|State\n{JOB}|{state}\n{JOB}_[0-99]|{state}")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
