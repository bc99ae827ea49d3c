#!/usr/bin/env bash
# Runs a command beside throwaway PostgreSQL and MariaDB servers, and then removes them.
#
#   scripts/with-servers.sh              the tests that need servers
#   scripts/with-servers.sh COMMAND...   anything else
#
# The servers listen on loopback, and their URLs are in RACELAB_TEST_POSTGRES and RACELAB_TEST_MYSQL.
# It needs Debian's postgresql and mariadb-server. RACELAB_TEST_PORT moves the two ports.
set -euo pipefail

port=${RACELAB_TEST_PORT:-15432}
programs=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
PATH="$PATH:/usr/sbin"
if [[ ! -x $programs/initdb ]] || ! command -v mariadbd >/dev/null; then
  echo "error: the servers are not installed: apt-get install postgresql mariadb-server" >&2
  exit 4
fi
(($#)) || set -- cargo test --locked --test it -- servers:: --ignored --test-threads=1

folder=$(mktemp -d)
mkdir "$folder/postgres"

# PostgreSQL refuses to run as root.
as_owner() (
  cd "$folder"
  if ((EUID)); then "$@"; else runuser -u postgres -- "$@"; fi
)
if ((!EUID)); then
  chmod 711 "$folder"
  chown postgres "$folder/postgres"
fi

clean_up() {
  as_owner "$programs/pg_ctl" -D postgres -m immediate stop &>/dev/null || true
  if [[ -n ${mariadb:-} ]]; then
    kill -KILL "$mariadb" 2>/dev/null || true
    wait "$mariadb" 2>/dev/null || true
  fi
  rm -rf "$folder"
}
trap clean_up EXIT

fail() {
  cat "$1" >&2
  exit 4
}

as_owner "$programs/initdb" -A trust -U postgres -E UTF8 --locale=C.UTF-8 --no-sync postgres >/dev/null
as_owner "$programs/pg_ctl" -D postgres -l postgres/log -w start \
  -o "-p $port -k '' -h 127.0.0.1 -c max_connections=150 -c max_prepared_transactions=50" >/dev/null ||
  fail "$folder/postgres/log"

options=(--no-defaults "--user=$(id -un)" "--datadir=$folder/mariadb")
mariadb-install-db "${options[@]}" --auth-root-authentication-method=normal --skip-test-db &>"$folder/log" ||
  fail "$folder/log"
# Newer versions of MariaDB have a stricter repeatable read than MySQL's, which is the model's.
mariadbd "${options[@]}" --port=$((port + 1)) --bind-address=127.0.0.1 --socket="$folder/socket" \
  --loose-innodb-snapshot-isolation=OFF &>"$folder/log" &
mariadb=$!
until mariadb --no-defaults -u root -S "$folder/socket" -e 'CREATE DATABASE lab' 2>/dev/null; do
  kill -0 "$mariadb" 2>/dev/null || fail "$folder/log"
  sleep 0.2
done

export RACELAB_TEST_POSTGRES="postgres://postgres@127.0.0.1:$port/postgres"
export RACELAB_TEST_MYSQL="mysql://root@127.0.0.1:$((port + 1))/lab"
"$@"
