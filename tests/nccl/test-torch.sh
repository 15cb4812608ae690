#!/usr/bin/env bash
# PyTorch's nccl backend through a private colld, with all ranks on the first card.
#
#     test-torch.sh BUILD_DIR RANKS 1|2 default|expandable [CHECK...]
#
# The third argument is the number of workers; between two, colld uses the real NCCL.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
bin=$1/bin ranks=$2 workers=$3 allocator=$4
shift 4
"$bin/colld-gpu" --list >/dev/null || exit 77
python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' || exit 77

config=$here/one-worker.json
((workers == 1)) || config=$here/two-workers.json
[[ $allocator == default ]] || export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
export OMP_NUM_THREADS=1
exec "$bin/collctl" run --config "$config" -- \
    python3 -m torch.distributed.run --nproc-per-node "$ranks" \
    --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 \
    "$here/torch_checks.py" "$@"
