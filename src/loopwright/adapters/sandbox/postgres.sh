# The built-in service `postgres`: an empty cluster that trusts every local connection.
set -e
if ! command -v initdb >/dev/null; then  # Debian and Red Hat keep the server off PATH.
    PATH=$PATH:$(ls -d /usr/lib/postgresql/*/bin /usr/pgsql-*/bin 2>/dev/null | sort -V | tail -n 1)
fi
command -v initdb >/dev/null || { echo "PostgreSQL's initdb is not on PATH. Install the server."; exit 1; }

blank=$HOME/.loopwright-postgres  # initdb takes seconds, so it runs once and its result is copied.
if [ ! -d "$blank" ]; then
    initdb --no-sync --auth=trust --username=postgres --encoding=UTF8 --wal-segsize=1 "$SERVICE_DIR/new"
    rm -rf "$blank.draft"
    mv "$SERVICE_DIR/new" "$blank.draft"
    mv "$blank.draft" "$blank"
fi
cp -Rp "$blank" "$SERVICE_DIR/data"
exec postgres -D "$SERVICE_DIR/data" -F -k "$SERVICE_DIR" -h "$SERVICE_HOST"
