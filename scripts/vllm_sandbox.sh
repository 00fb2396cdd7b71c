#!/usr/bin/env bash
# Runs the Python of the given virtualenv with the other arguments. It sees no network, no variable and none of the
# user's files, but for this project's code, three small models and COMPASS_DATA_DIR.
set -euo pipefail
venv=$(realpath "$1")
root=$(realpath "$(dirname "$0")/..")
python_home=$("$venv/bin/python" -I -S -c 'import sys; print(sys.base_prefix)')
hub=${HF_HUB_CACHE:-${HF_HOME:-$HOME/.cache/huggingface}/hub}

options=(--unshare-all --die-with-parent --clearenv --proc /proc --dev /dev --tmpfs /tmp --chdir /tmp)
for folder in /usr /bin /lib /lib64 /etc/alternatives /etc/hosts /etc/passwd /sys "$python_home" "$venv" "$root"/{airflow_compass,benchmarks,dags,scripts,tests/support}; do
    options+=(--ro-bind-try "$folder" "$folder")
done
for variable in PATH="$venv/bin:/usr/bin:/bin" HOME=/tmp PYTHONPATH="$root" HF_HUB_CACHE=/hub HF_HUB_OFFLINE=1 \
    VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo VLLM_LOGGING_LEVEL=WARNING \
    VLLM_CPU_KVCACHE_SPACE=1 VLLM_CPU_OMP_THREADS_BIND=nobind OMP_NUM_THREADS="$(nproc)"; do
    options+=(--setenv "${variable%%=*}" "${variable#*=}")
done
if [[ -n ${COMPASS_DATA_DIR:-} ]]; then
    options+=(--ro-bind "$COMPASS_DATA_DIR" /data --setenv COMPASS_DATA_DIR /data)
fi
for model in models--HuggingFaceTB--{SmolLM2-135M,SmolVLM-256M}-Instruct models--ibm-granite--granite-4.0-350m; do
    options+=(--ro-bind-try "$hub/$model" "/hub/$model")
done
exec bwrap "${options[@]}" python "${@:2}"
