#!/bin/sh
# Runs the recorder's tests beside TensorFlow 2.13, which needs Python 3.10 or 3.11: PYTHON=python3.10 tests/with_tf213.sh
set -eu
cd "$(dirname "$0")/.."
venv=.venv-tf213
python=$venv/bin/python

if [ ! -f $venv/stamp ] || [ pyproject.toml -nt $venv/stamp ]; then
    "${PYTHON:-python3.11}" -m venv --clear $venv
    $python -m pip install --quiet 'tensorflow-cpu==2.13.*'
    $python -m pip freeze > $venv/before.txt
    $python -m pip install --quiet --editable .
    $python -m pip freeze > $venv/after.txt
    if grep -vxFf $venv/after.txt $venv/before.txt; then
        echo "Installing profan replaced the packages above." >&2
        exit 1
    fi
    $python -m pip check
    $python -m pip install --quiet --constraint $venv/before.txt pytest
    touch $venv/stamp
fi

exec $python -m pytest tests/test_examples.py tests/test_record*.py "$@"
