#!/usr/bin/env bash
# Qualifies every pair of a Slurm job's nodes. Copy it and make it yours.
#   sbatch --nodelist 'node[01-16]' mesh.sbatch [FLAG...]     the flags go to `rbench mesh`
# rbench must be at the same path on every node; RBENCH says where, if that is not in PATH.
#SBATCH --job-name=rbench-mesh
#SBATCH --output=mesh-%j.log
#SBATCH --exclusive
#SBATCH --no-kill
# A round takes about three seconds, and N nodes take N-1 rounds and a few more for suspects.
#SBATCH --time=1:00:00
# Time to stop in order, with what has been measured.
#SBATCH --signal=B:TERM@30
set -euo pipefail
name=mesh-$SLURM_JOB_ID

# Afterwards:  srun --exclude="$(cat mesh-ID.bad)" ...
#         or:  scontrol update NodeName="$(cat mesh-ID.bad)" State=drain Reason=rbench
exec "${RBENCH:-rbench}" mesh -o "$name.json" -o "$name.html" --bad-hosts "$name.bad" "$@"
