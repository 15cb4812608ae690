#!/usr/bin/env bash
# Runs the examples of README.md and docs/. Those in Python are in tests/python.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
need jq socat
confine_mpi

# Other commands change the system, need other hosts or are suites themselves.
runnable='^(build/bin/|collctl |export COLLD|echo .*socat|cc sum.c .*-Lbuild|\./sum |mpirun --oversub)'
# These need a GPU, or a program, daemon or client that the page does not provide.
unrunnable='collctl run|--gpus|--sockets|collctl evict'

# blocks LANGUAGE PAGE: prints the page's code blocks, each followed by a NUL.
blocks() {
    awk -v fence="\`\`\`$1" '/^```/ { if (inside) printf "%c", 0; inside = $0 == fence; next } inside' "$2"
}

# The pages' daemons stay off the default socket, and their commands end soon.
mkdir -p build/bin
ln -s "$build/lib" build/lib
ln -s "$root/libclient" libclient
[[ ! -e $bin/colld-link ]] || ln -s "$bin/colld-link" build/bin
cat >build/bin/colld <<END
#!/bin/sh
exec "$bin/colld" --socket "\$COLLD_SOCKET" "\$@"
END
cat >build/bin/collctl <<END
#!/bin/sh
[ "\$1" = bench ] && set -- "\$@" --iterations 1
[ "\$1" = top ] && set -- "\$@" --count 1
[ "\$1" = events ] && set -- "\$@" --past
exec "$bin/collctl" "\$@"
END
chmod +x build/bin/colld build/bin/collctl
PATH=$scratch/build/bin:$PATH
write_readme_program
echo '{"groups": [{"group": "train", "size": 2}]}' >train.json

# Waits where a reader would: for a daemon to be ready, or for a cluster to form.
run_command() {
    local command=${1//\/tmp\//$scratch/} socket=$COLLD_SOCKET
    [[ $command =~ --socket\ ([^ ]+) ]] && socket=${BASH_REMATCH[1]}
    if [[ $command == mpirun* ]]; then
        [[ -e build/bin/colld-link ]] || return 0
        eval "$command &"
        wait_until "the cluster has formed" is_joined "$socket"
        kill $!
        wait $! || true
    else
        eval "$command"
        [[ $command != *colld\ *\&* ]] || wait_until "colld answers" answers "$socket"
    fi
}

run_commands() {
    local command socket=$scratch/${1##*/}.sock commands
    export COLLD_SOCKET=$socket
    mapfile -t commands < <(blocks sh "$1" | tr -d '\0' | sed -e ':a' -e '/\\$/{N;s/\\\n//;ba}' |
        sed -E 's/(^| +)#.*//; /^$/d')
    [[ ${commands[*]} == *"build/bin/colld &"* ]] || serve "$bin/colld" "$socket" --config train.json
    for command in "${commands[@]}"; do
        if [[ $command =~ $runnable && ! $command =~ $unrunnable ]]; then
            echo "ran: $command"
            run_command "$command" >>output.log 2>&1 </dev/null
        else
            echo "left out: $command"
        fi
    done
}

check_configurations() {
    local block
    while IFS= read -rd '' block; do
        jq . <<<"$block" >example.json
        [[ $block == *'"device"'* ]] || colld --check --config example.json
    done < <(blocks json "$1")
}

# fragments.c gives each fragment the variables that it speaks of.
run_fragments() {
    local block n=0
    while IFS= read -rd '' block; do
        n=$((n + 1))
        echo "$block" >fragment.inc
        cc -Wall -Werror -DFRAGMENT='"fragment.inc"' -I. -Ilibclient/include -o fragment \
            "$root/tests/packaging/fragments.c" -Lbuild/lib -lcollclient -Wl,-rpath,"$build/lib"
        ./fragment 0 "fragment-$n" &
        ./fragment 1 "fragment-$n"
        wait $!
        echo "ran: ${block%%$'\n'*} ..."
    done < <(blocks c "$1")
}

for page in "$root/README.md" "$root"/docs/*.md; do
    echo "== ${page#"$root/"}"
    run_commands "$page"
    case ${page##*/} in
    README.md) wait_until "both ranks have printed 3" awk '/^rank .: 3$/ { n++ } END { exit n != 2 }' output.log ;;
    operating.md | install.md | cluster.md) check_configurations "$page" ;;
    c-interface.md) run_fragments "$page" ;;
    esac
done
