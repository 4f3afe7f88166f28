# shellcheck shell=bash

# refuses FILTER MESSAGE: with this edit, and only for this call, `run` fails so and leaves nothing.
refuses() {
    cp config.json config.good
    workload 'echo it ran' "$1"
    run -1 runcell run "$ID"
    # shellcheck disable=SC2154 # `run` sets it.
    contains "$output" "$2"
    [[ $output != *"it ran"* ]]
    same "$(ls -A "$STATE" 2>/dev/null)" ""
    mv config.good config.json
}
