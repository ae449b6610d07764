# shellcheck shell=bash
# Sourced by every script: finds the checkout, the server and the Python environment.
set -euo pipefail

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${SCD2_VENV:-$checkout/.venv}

export PG_CONFIG=${PG_CONFIG:-pg_config}
export PATH=$venv/bin:$PATH
export PYTHONPATH=$checkout/scripts
export DO_NOT_TRACK=1

# The scripts run make afresh, not as part of the make that called them.
unset MAKEFLAGS MAKELEVEL
