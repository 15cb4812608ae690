# Bash completion for colld and collctl. Commands and options come from --help, so they stay current.
# shellcheck shell=bash

_colld_commands() {
    "$1" --help 2>/dev/null | sed -nE '/^Commands:/,/^ +-/s/^  ([a-z]+).*/\1/p'
}

_colld_options() {
    "$@" --help 2>/dev/null | sed -nE 's/^ +(-., )?(--[a-z-]+).*/\2/p'
}

_colld_groups() {
    timeout 1 "$@" groups --json 2>/dev/null | sed -nE 's/^ *"group": "([[:alnum:]_.:/-]+)",?$/\1/p'
}

_colld() {
    local program=$1 current=$2 previous=$3 command="" socket=() words i
    COMPREPLY=()
    [[ $previous == --socket || $previous == --config || $previous == -c ]] && return
    for ((i = 1; i < COMP_CWORD; i++)); do
        case ${COMP_WORDS[i]} in
        --) return ;;
        --socket)
            [[ ${COMP_WORDS[++i]} == = ]] && ((i++))
            socket=(--socket "${COMP_WORDS[i]}")
            ;;
        -*) ;;
        *) [[ $program == *collctl ]] && command=${command:-${COMP_WORDS[i]}} ;;
        esac
    done

    if [[ $current == -* || $program != *collctl ]]; then
        words=$(_colld_options "$program" ${command:+"$command"})
    elif [[ -z $command ]]; then
        words=$(_colld_commands "$program")
    elif [[ $command =~ ^(group|values|events|abort|destroy|trace)$ ]]; then
        words=$(_colld_groups "$program" "${socket[@]}")
    fi
    mapfile -t COMPREPLY < <(compgen -W "${words-}" -- "$current")
}

complete -o default -F _colld colld collctl
