#!/usr/bin/env bash
# Times the complete search of the wallet beside frontrun's, each as a whole process, on one running server.
#
#   pip install 'frontrun[sql]==0.8.0' 'psycopg[binary]'
#   scripts/with-servers.sh benches/wallet/compare.sh target/release/racelab
set -euo pipefail

racelab=$(realpath "${1:?usage: compare.sh RACELAB}")
url=${RACELAB_TEST_POSTGRES:?run this under scripts/with-servers.sh}
cd "$(dirname "$0")"
TIMEFORMAT='  %R s'

for workers in 3 4; do
  time "$racelab" check "wallet${workers}_fixed.toml" -s naive -w $workers --db "$url" | grep naive
done
time frontrun python peer_frontrun.py "$url" 3 --seconds 600
