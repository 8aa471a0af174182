#!/usr/bin/env bash
# NDIF's services, in the current folder and the caller's process group. Only run.sh starts this:
# Ray binds every interface that it can see. `ndif start` does too, and `ndif stop` ends every Ray.
set -eu

export HOME=$PWD RAY_TMPDIR=$PWD RAY_USAGE_STATS_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 GRPC_ENABLE_FORK_SUPPORT=0
export NDIF_INFLUX_ENABLED=0 NDIF_DEFAULT_DTYPE=float32 NDIF_SANDBOX_POOL_SIZE=1
export NDIF_AUTOSCALING_MAX_REPLICAS=1
export NDIF_DEFAULT_MODEL_ACTOR_CLASS=cpu.Model NDIF_CONTROLLER_IMPORT_PATH=cpu.Controller

# Without this file Ray asks cloud metadata services where it is.
echo '{}' >ray_bootstrap_config.yaml
ray get-auth-token --generate >/dev/null

redis-server --bind 127.0.0.1 --save '' &
moto_server -H 127.0.0.1 -p 9000 &
ray start --head --block --port 6385 --num-cpus 8 --num-gpus 1 \
    --object-store-memory 200000000 \
    --resources '{"head": 10, "cuda_memory_bytes": 8e9, "cpu_memory_bytes": 8e9}' &

# The controller lists the nodes as it starts, and dies if Ray cannot answer that yet.
until ray list nodes --address http://127.0.0.1:8265 2>/dev/null | grep ALIVE; do sleep 2; done
RAY_ADDRESS=127.0.0.1:6385 python -m ndif.services.ray.deployments.controller.controller

# With nnsight's `.save` on every object, the web server cannot take an upload of over 1 MB.
echo 'APP: {PYMOUNT: false}' >nnsight.yaml
NNSIGHT_CONFIG=nnsight.yaml gunicorn -c python:ndif.services.api.gunicorn_conf \
    -b 127.0.0.1:8001 ndif.services.api.app:app
