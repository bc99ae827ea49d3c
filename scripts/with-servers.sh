#!/usr/bin/env bash
# Runs a command beside PostgreSQL and MariaDB servers as a user might have them, with roles, sockets
# and TLS, and then removes them. For racelab alone, `--db postgres:` is enough.
#
#   scripts/with-servers.sh              the tests that need servers
#   scripts/with-servers.sh COMMAND...   anything else
#
# The servers listen on loopback, and their URLs are in RACELAB_TEST_POSTGRES and RACELAB_TEST_MYSQL.
# It needs Debian's postgresql, mariadb-server and openssl. RACELAB_TEST_PORT moves the two ports.
set -euo pipefail

port=${RACELAB_TEST_PORT:-15432}
programs=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
PATH="$PATH:/usr/sbin"
if [[ ! -x $programs/initdb ]] || ! command -v mariadbd >/dev/null; then
  echo "error: the servers are not installed: apt-get install postgresql mariadb-server" >&2
  exit 4
fi
(($#)) || set -- cargo test --locked --lib --test it -- servers --ignored --skip real_mysql --test-threads=1

folder=$(mktemp -d)
mkdir "$folder"/{postgres,certificates,sockets}

# PostgreSQL refuses to run as root.
as_owner() (
  cd "$folder"
  if ((EUID)); then "$@"; else runuser -u postgres -- "$@"; fi
)
if ((!EUID)); then
  chmod 711 "$folder"
  chown postgres "$folder"/{postgres,sockets}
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

# Certificates for the tests of TLS. Those made without extensions are as PostgreSQL's manual makes them.
make_certificates() (
  cd "$folder/certificates"
  for name in ca stranger server client; do
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out $name.key
  done
  sign() {
    openssl req -new -key "$2.key" -subj "/CN=$3" |
      openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -out "$1.crt" "${@:4}"
  }
  openssl req -x509 -key ca.key -subj /CN=ca -out ca.crt
  openssl req -x509 -key stranger.key -subj /CN=ca -out stranger.crt
  openssl req -x509 -key server.key -subj /CN=localhost -out self.crt
  sign server server server -extfile <(echo subjectAltName=DNS:localhost)
  sign client client certified -extfile <(echo extendedKeyUsage=clientAuth)
  sign plain server localhost
  sign expired server localhost -days -1
  cp ca.crt a+b.crt
  touch index
  printf '%s\n' '[ca]' default_ca=own '[own]' database=index default_md=sha256 crlnumber=ca.srl >ca.conf
  openssl ca -config ca.conf -cert ca.crt -keyfile ca.key -revoke server.crt
  openssl ca -config ca.conf -cert ca.crt -keyfile ca.key -gencrl -crldays 1 -out revoked.crl
)
make_certificates &>"$folder/log" || fail "$folder/log"

as_owner "$programs/initdb" -A trust -U postgres -E UTF8 --locale=C.UTF-8 --no-sync postgres >/dev/null
cp "$folder"/certificates/{*.crt,server.key} "$folder/postgres"
chown --reference="$folder/postgres" "$folder/postgres/server.key"
cat >"$folder/postgres/pg_hba.conf" <<RULES
hostnossl all tls       all reject
hostssl   all plain     all reject
hostssl   all certified all cert
host      all certified all reject
host      all guarded   all scram-sha-256
host      all all       all trust
local     all all           trust
RULES
as_owner "$programs/pg_ctl" -D postgres -l postgres/log -w start \
  -o "-p $port -k $folder/sockets -h 127.0.0.1 -c ssl_ca_file=ca.crt -c max_connections=150 -c max_prepared_transactions=50" >/dev/null ||
  fail "$folder/postgres/log"
"$programs/psql" -Xq -h 127.0.0.1 -p "$port" -U postgres -c "CREATE USER tls CREATEDB; CREATE USER plain CREATEDB;
  CREATE USER certified CREATEDB; CREATE USER guarded CREATEDB PASSWORD 'a+b:c@d'"

options=(--no-defaults "--user=$(id -un)" "--datadir=$folder/mariadb")
mariadb-install-db "${options[@]}" --auth-root-authentication-method=normal --skip-test-db &>"$folder/log" ||
  fail "$folder/log"
# Newer versions of MariaDB have a stricter repeatable read than MySQL's, which is the model's.
mariadbd "${options[@]}" --port=$((port + 1)) --bind-address=127.0.0.1 --socket="$folder/sockets/mariadb" \
  --ssl-ca="$folder/certificates/ca.crt" --ssl-{cert="$folder/certificates/server.crt",key="$folder/certificates/server.key"} \
  --loose-innodb-snapshot-isolation=OFF &>"$folder/log" &
mariadb=$!
users="CREATE DATABASE lab; DELETE FROM mysql.global_priv WHERE user = ''; FLUSH PRIVILEGES;
  CREATE USER tls REQUIRE SSL; CREATE USER certified REQUIRE X509; GRANT ALL ON *.* TO tls, certified"
until mariadb --no-defaults -u root -S "$folder/sockets/mariadb" -e "$users" 2>/dev/null; do
  kill -0 "$mariadb" 2>/dev/null || fail "$folder/log"
  sleep 0.2
done

export RACELAB_TEST_CERTIFICATES="$folder/certificates" RACELAB_TEST_SOCKETS="$folder/sockets"
export RACELAB_TEST_POSTGRES="postgres://postgres@127.0.0.1:$port/postgres"
export RACELAB_TEST_MYSQL="mysql://root@127.0.0.1:$((port + 1))/lab"
"$@"
