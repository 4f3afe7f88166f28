#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

setup() {
    only_on host
    make_bundle
}

@test "--version and features are in the forms that engines read" {
    run -0 runcell --version
    [[ ${lines[0]} =~ ^runcell\ version\ [0-9.]+$ && ${lines[1]} == "spec: 1.2."* ]]
    runcell features | jq --exit-status '.ociVersionMin == "1.0.0" and (.hooks | length) == 6
        and (.mountOptions | index("rro")) and (.linux.namespaces | index("user"))'
}

@test "flags are read as runc reads them" {
    workload 'echo ran'
    for flags in "--bundle=$BUNDLE" "-bundle $BUNDLE" "--b $BUNDLE" "--detach=false" "--keep=0 --"; do
        # shellcheck disable=SC2086 # Each holds several words.
        run -0 runcell run $flags "$ID"
        same "$output" ran
    done
    run -0 runcell run "$ID" -b "$BUNDLE"
    nothing_is_left
}

@test "a mistyped command, flag or value is named" {
    mistake() {
        run -1 runcell "${@:2}"
        contains "$output" "$1"
    }
    mistake 'no command "begin"' begin "$ID"
    mistake "flag provided but not defined: --bund" run --bund . "$ID"
    mistake "goes before the command" run --accel kvm "$ID"
    mistake "name the bundle's folder with --bundle" run --bundle data "$ID"
    mistake 'see `runcell list`' state "$ID"
    mistake "state with --root" --root config.json/state run "$ID"
    mistake "flag needs an argument: --bundle" run "$ID" --bundle
    mistake "the usage is: runcell start ID" start
    mistake '--accel: unknown accelerator "fast"; the choices are auto, kvm, software' --accel fast list
    mistake "invalid value for --format" list --format xml
    mistake "invalid value for --preserve-fds" run --preserve-fds -1 "$ID"
    mistake 'unknown signal "HALT"' kill "$ID" HALT
    mistake "--interval" events --interval soon "$ID"
}

@test "the configuration file chooses the executor, a flag overrides it, and a wrong key is refused" {
    workload 'uname -r'
    printf '\xef\xbb\xbf{\r\n"Executor": "host", "kernel": "/nowhere"\r\n}\r\n' >settings.json
    run -0 "$PROGRAM" --root "$STATE" --config settings.json run "$ID"
    same "$output" "$(uname -r)"
    run -1 "$PROGRAM" --root "$STATE" --config settings.json --executor vm run "$ID"
    contains "$output" /nowhere
    run -0 "$PROGRAM-host" --root "$STATE" run "$ID"
    same "$output" "$(uname -r)"
    echo '{"acel": "kvm"}' >settings.json
    run -1 runcell --config settings.json list
    contains "$output" "settings.json: acel: unknown key"
}

@test "the manual's settings are accepted" {
    example man/runcell.json.5 accel >first.json
    example docs/network-policy.md allow >second.json
    for file in first.json second.json "$MANUAL/contrib/engines/runcell.json"; do runcell --config "$file" list; done
}

@test "spec does not overwrite a config" {
    cp config.json before
    run -1 runcell spec
    contains "$output" "config.json exists"
    cmp before config.json
}

@test "doctor fails only for what these settings need" {
    echo '{"kernel": "/nowhere"}' >settings.json
    run -0 runcell --config settings.json doctor
    [[ $output =~ warn\ +firmware ]]
    run -1 runcell --config settings.json --executor vm doctor
    [[ $output =~ FAIL\ +firmware\ +[^$'\n']*run\ make ]]
}

@test "the manual pages have every command and flag of --help, and no others" {
    pages=$BATS_TEST_DIRNAME/../man
    in_help() { runcell "$@" --help | sed -nE 's/^  (-., |    )--([a-z-]+).*/\2/p' | grep -vx help | sort; }
    in_page() { sed -nE '/^\.TP/ { n; s/\\-/-/g; s/^\.B[IR]* "?--([a-z-]+).*/\1/p }' "$1" | sort; }
    same "$(in_page "$pages/runcell.8")" "$(in_help)"
    for command in $(runcell --help | sed -n '/^COMMANDS/,/^$/s/^  \(\w*\).*/\1/p'); do
        grep -q "^\.BR runcell\\\\-$command " "$pages/runcell.8"
        [ -s "$pages/runcell-$command.8" ]
        same "$(in_page "$pages/runcell-$command.8")" "$(in_help "$command")"
    done
}

@test "bash completes commands, flags, values and containers" {
    offers() {
        COMP_WORDS=("$PROGRAM" --root "$STATE" "$@") COMP_CWORD=$(($# + 2))
        _runcell "$PROGRAM" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}"
    }
    # shellcheck source=/dev/null
    source "$BATS_TEST_DIRNAME/../contrib/completions/runcell.bash"
    create "$ID"
    same "$(offers res)" "resume restore"
    same "$(offers --accel '')" "auto kvm software"
    same "$(offers --log run ki)" kill
    same "$(offers run --det)" --detach
    same "$(offers restore --memory u)" "uffd uffd-2m"
    same "$(offers delete --force '')" "$ID"
    same "$(offers run --bundle '')" ""
}

@test "zsh completes them too" {
    not_in_lab
    create "$ID"
    # Sourced, so that the terminal never echoes the marks.
    cat >prelude.zsh <<'END'
fpath=($1 $fpath) binary=$2
autoload compinit && compinit -u -D
runcell() { if [[ $* == *--(help|quiet) ]]; then $binary "$@"; else print -r -- "BEGIN${*}FINISH"; fi }
END
    cat >typist.zsh <<'END'
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "source ./prelude.zsh $1 $2"
for typed in "${@:3}"; do
    zpty -w shell "runcell $typed"
    zpty -r shell said '*BEGIN*FINISH*'$'\n'
    print -r -- "${${said##*BEGIN}%%FINISH*}"
done
END
    run -0 timeout 60 zsh typist.zsh "$BATS_TEST_DIRNAME/../contrib/completions" "$PROGRAM" \
        $'checkp\t--lea\tx' $'--accel so\tlist' "--root $STATE kill "$'\t'
    same "$output" "checkpoint --leave-running x" "--accel software list" "--root $STATE kill $ID"
}
