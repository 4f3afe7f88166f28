#!/usr/bin/env bats
# shellcheck disable=SC2016 # Scripts are for the container's shell.
load helpers

# Its output is ./terminal.out, and what is written to $keys is typed.
hold_console() {
    mkfifo keys
    exec {keys}<>keys
    "${AS_USER[@]}" "$FIXTURES/bin/console-holder" . <keys >terminal.out 3>&- &
    eventually test -S console.sock
}

@test "a terminal reaches the console socket, with one echo, its size, resizes and interrupts" {
    hold_console
    workload 'trap "stty size" WINCH; trap "exit 3" INT; tty; stty size; echo ready; read -r line; echo "got $line"
        while :; do sleep 0.1; done' '.process += {terminal: true, consoleSize: {height: 20, width: 70}}'
    runcell create --console-socket console.sock "$ID" | cat # It must not keep the caller's streams.
    runcell start "$ID"
    eventually has_printed ready terminal
    echo hello >&"$keys"
    eventually has_printed "got hello" terminal
    echo "size 31 97" >&"$keys"
    eventually has_printed "31 97" terminal
    same "$(<terminal.out)" $'/dev/pts/0\r' $'20 70\r' $'ready\r' $'hello\r' $'got hello\r' $'31 97\r'
    printf '\3\n' >&"$keys"
    run -3 runcell wait "$ID"
}

@test "an exec gets a terminal of its own, drained before it ends" {
    hold_console
    local holder=$!
    workload 'sleep 600'
    launch "$ID"
    runcell exec --tty --detach --console-socket console.sock "$ID" sh -c 'test -t 0 && test -t 2 && seq 5000'
    wait "$holder"
    seq 5000 | sed 's/$/\r/' | cmp - terminal.out
}

@test "run in the foreground joins the caller's terminal, and restores it" {
    workload 'stty size; echo written >/dev/console; exit 4' '.process.terminal = true'
    mkfifo keys
    run -0 script -qec "stty rows 24 cols 99; stty -g; ${RUNCELL[*]} run $ID; echo \$?; stty -g" /dev/null 0<>keys
    same "${output//$'\r'/}" "${lines[0]%$'\r'}" "24 99" written 4 "${lines[0]%$'\r'}"
}

@test "a terminal and a console socket must come together" {
    workload true '.process.terminal = true'
    run -1 runcell create "$ID"
    contains "$output" "console socket"
    run -1 runcell create --console-socket nobody.sock "$ID"
    contains "$output" "--console-socket"
    workload true '.process.terminal = false'
    run -1 runcell create --console-socket console.sock "$ID"
    contains "$output" "cannot use console socket"
    nothing_is_left
}
