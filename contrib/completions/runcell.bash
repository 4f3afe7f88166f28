# shellcheck shell=bash
# Completion for runcell in bash. Commands and flags are read from --help, so they are always the program's own.

_runcell() {
    local program=$1 word=$2 previous=$3 index command='' help globals=() choices=''
    help=$("$program" --help 2>/dev/null) || return
    for ((index = 1; index < COMP_CWORD; index++)); do
        if [[ ${COMP_WORDS[index]} == --root ]]; then globals=(--root "${COMP_WORDS[index + 1]}"); fi
        if [[ ${COMP_WORDS[index]} == -* ]]; then
            [[ $help != *" ${COMP_WORDS[index]} "[A-Za-z]* ]] || ((++index)) # It takes a value.
        elif [[ $help == *$'\n'"  ${COMP_WORDS[index]} "* ]]; then
            command=${COMP_WORDS[index]}
            help=$("$program" "$command" --help)
            break
        fi
    done

    if [[ $previous == -* && $help =~ \ ${previous}(,\ --[a-z-]+)?\ ([^\ -][^\ ]*) ]]; then
        [[ ${BASH_REMATCH[2]} != [a-z]*\|* ]] || choices=${BASH_REMATCH[2]//\|/ }
    elif [[ $word == -* ]]; then
        choices=$(sed -nE 's/^  (-., |    )(--[a-z-]+).*/\2/p' <<<"$help")
    elif [[ -z $command ]]; then
        choices=$(sed -n '/^COMMANDS/,/^$/s/^  \(\w*\).*/\1/p' <<<"$help")
    elif [[ $command == stage ]]; then
        [[ $previous != stage ]] || choices="list diff apply drop"
    elif [[ ! $command =~ ^(create|run|restore|try|record)$ ]]; then
        choices=$("$program" "${globals[@]}" list --quiet 2>/dev/null)
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _runcell runcell runcell-host
