#!/usr/bin/env bash
# Submits this checkout's code, with the Delta that suits the Spark in use. See docs/deploying.md.
set -euo pipefail
checkout=$(cd "$(dirname "$0")" && pwd)

fail() {
    echo "$1" >&2
    exit 2
}

# spark-submit keeps only the last of a repeated option, so the user's lists are joined to ours.
options=() packages="" jars="" py_files=""
while (($#)) && [[ $1 != -- ]]; do
    case $1 in
    --packages=* | --jars=* | --py-files=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --packages) packages+=",${2-}" && shift ;;
    --jars) jars+=",${2-}" && shift ;;
    --py-files) py_files+=",${2-}" && shift ;;
    *) options+=("$1") ;;
    esac
    shift || break
done
(($# > 1)) || fail "usage: $0 [spark-submit options] -- run --input PATH --output WHERE"
shift

if [[ -z ${SPARK_HOME-} ]]; then
    [[ -x $checkout/.venv/bin/spark-submit ]] || fail "No Spark found. Point SPARK_HOME at yours, or run: make install"
    export PYSPARK_PYTHON=${PYSPARK_PYTHON:-$checkout/.venv/bin/python}
    SPARK_HOME=$("$checkout/.venv/bin/python" "$checkout/.venv/bin/find_spark_home.py")
    export SPARK_HOME
fi
python=${PYSPARK_DRIVER_PYTHON:-${PYSPARK_PYTHON:-python3}}
command -v "$python" >/dev/null || python=python3

bundled_version() {
    local found=("$SPARK_HOME/jars/$1"-*.jar)
    [[ -e ${found[0]} ]] || fail "$SPARK_HOME is not Spark 4 with Hadoop. Check SPARK_HOME, or set CTQ_JARS."
    basename "${found[0]##*/$1-}" .jar
}

# Whether an argument, or a setting in the file after --config, is an S3 path.
uses_s3() {
    while (($#)); do
        case $1 in
        *s3://* | *s3a://*) return ;;
        --config) grep -qsE '^[^#]*s3a?://' "${2-}" && return ;;
        --config=*) uses_s3 --config "${1#*=}" && return ;;
        esac
        shift
    done
    return 1
}

if [[ -z ${CTQ_JARS+set} ]]; then
    spark=$(bundled_version spark-core_2.13)
    packages+=",io.delta:delta-spark_${spark%.*}_2.13:$(sed -n 's/^delta-spark==//p' "$checkout/requirements.txt")"
    if uses_s3 "$@"; then
        packages+=",org.apache.hadoop:hadoop-aws:$(bundled_version hadoop-client-api)"
    fi
elif [[ -n $CTQ_JARS ]]; then
    [[ -d $CTQ_JARS ]] || fail "CTQ_JARS ($CTQ_JARS) is not a folder."
    jars+=$(find "$CTQ_JARS" -name '*.jar' -exec printf ',%s' {} +)
fi

if [[ -z ${CTQ_INSTALLED-} ]]; then
    # Named by its content, so that numba's compiled code is found again for as long as the source is the same.
    digest=$(cd "$checkout" && find ctq_spark -type f ! -path '*/__pycache__/*' -exec cksum {} + | sort | cksum)
    code=${XDG_CACHE_HOME:-$HOME/.cache}/ctq-spark/code/${digest%% *}/ctq_spark.zip
    if [[ ! -e $code ]]; then
        mkdir -p "${code%/*}"
        "$python" -m zipfile --create "$code.$$" "$checkout/ctq_spark"
        mv "$code.$$" "$code"
    fi
    py_files+=",$code"
fi

exec "$SPARK_HOME/bin/spark-submit" --name ctq --conf spark.log.level=ERROR \
    ${packages:+--packages "${packages#,}"} ${jars:+--jars "${jars#,}"} ${py_files:+--py-files "${py_files#,}"} \
    ${options[@]+"${options[@]}"} "$checkout/jobs/ctq_job.py" "$@"
