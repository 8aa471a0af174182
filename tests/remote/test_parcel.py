"""What is sent to NDIF loads where nothing of ours is installed. This needs no server."""

import ast
import pickle
import subprocess
import sys

from manifold_steer_adapters.remote import jobs, parcel

ON_THE_SERVER = {"torch", "numpy", "tqdm", "transformers", *sys.stdlib_module_names}

SERVER = """
import pickle, runpy, sys
sys.modules.update(manifold_steer=None, manifold_steer_adapters=None)
unpack = runpy.run_path(sys.argv[1])["unpack"]
job, manifold = unpack(*pickle.load(sys.stdin.buffer))
point = manifold.write(manifold.point(0), to=3, write="shift")
print(round(float(manifold.locate(point))))
"""


def test_the_jobs_and_a_manifold_load_from_their_text_alone(days):
    sent = parcel.pack((jobs.run_all, days))
    for name, (text, _) in sent[0].items():
        for statement in ast.parse(text).body:
            imported = [x.split(".")[0] for x in parcel._imported(statement, "einops")]
            assert set(imported) <= {*ON_THE_SERVER, *parcel._SENT_PACKAGES}, name
    command = [sys.executable, "-c", SERVER, parcel.__file__]
    run = subprocess.run(command, input=pickle.dumps(sent), capture_output=True)
    assert run.stdout.strip() == b"3", run.stderr.decode()[-2000:]
