#!/usr/bin/env bash
# Use the package as someone who has only installed it: first with no extras, then with the notebooks.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"${PYTHON:-python$(cat "$root/.python-version")}" -m venv venv
export PATH=$scratch/venv/bin:$PATH
package=${1:-}
if [ -z "$package" ]; then
    # From a copy, so that nothing left from an earlier build can get in.
    mkdir copy
    git -C "$root" ls-files -z | tar -C "$root" --null --files-from - -c | tar -C copy -x
    pip wheel --quiet --no-deps --wheel-dir dist ./copy
    package=file://$(echo "$scratch"/dist/*.whl)
fi
# Older versions of pip refuse a git URL with no host.
package=${package/#git+file:\/\/\//git+file://localhost/}
install() { pip install --quiet --no-compile --constraint "$root/constraints.txt" "qe_mtl_nb$1 @ $package"; }

install ""
echo "Podul va fi închis timp de 15 zile." > source
echo "The bridge will be open for 15 days." > translation
qe-mtl score -s source -t translation | grep '"spans": .*"open"' > /dev/null
qe-mtl train --pair sample --profile smoke -o model > /dev/null
qe-mtl score --model model -s source -t translation -o review.html

install "[notebooks]"
notebook=$(echo venv/lib/*/site-packages/qe_mtl_nb/notebooks/qe_bert.ipynb)
results=$(echo venv/lib/*/site-packages/qe_mtl_nb/assets/results/cpu)
papermill "$notebook" report.ipynb --no-progress-bar -p output "$results" -p train false -p tables tables
grep "Multitask-Sent-Word,pearson,1" tables/table-4-full.csv > /dev/null
echo "The installed package works."
