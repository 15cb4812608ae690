#!/usr/bin/env bash
# colld --check refuses what a start would refuse, and disturbs no daemon.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# is_refused PATTERN CONFIGURATION
is_refused() {
    echo "$2" >colld.json
    refuses 1 "$1" "$bin/colld" --check --config colld.json
    refuses 1 "" timeout 20 "$bin/colld" --socket other.sock --config colld.json
}

serve "$bin/colld" "$COLLD_SOCKET"
echo "{\"socket\": \"$COLLD_SOCKET\", \"groups\": [{\"group\": \"a\", \"size\": 2}]}" >colld.json
"$bin/colld" --check --config colld.json
answers "$COLLD_SOCKET"

is_refused "colld.json:1:" '{"node": }'
is_refused timeout '{"timeout": 1}'
is_refused device '{"gpus": [{"device": 99}]}'
is_refused exists '{"groups": [{"group": "a", "size": 1}, {"group": "a", "size": 1}]}'
is_refused exists '{"groups": [{"group": "world", "size": 1}]}'
is_refused worker '{"groups": [{"group": "a", "size": 1, "gpus": ["none"]}]}'
printf '{"socket": "%0200d"}' 0 >colld.json
refuses 1 "socket's path" "$bin/colld" --check --config colld.json
refuses 1 missing.json "$bin/colld" --check --config missing.json
