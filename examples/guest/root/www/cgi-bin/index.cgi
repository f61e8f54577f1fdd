#!/bin/sh
# shellcheck shell=dash
# GET /?spin=MILLISECONDS&hold=MIB&for=SECONDS burns CPU, holds memory for a while, and tells the guest's size as it sees it.
spin=0 hold=0 seconds=10
IFS='&'
for pair in $QUERY_STRING; do
    value=${pair#*=}
    case $value in '' | *[!0-9]*) continue ;; esac
    case $pair in
    spin=*) spin=$value ;;
    hold=*) hold=$value ;;
    for=*) seconds=$value ;;
    esac
done

unset IFS
while [ "$spin" -gt 0 ]; do
    read -r nanoseconds _ </proc/$$/schedstat
    [ "$nanoseconds" -lt $((spin * 1000000)) ] || break
done
if [ "$hold" -gt 0 ]; then
    fallocate -l "${hold}M" "/tmp/$$"
    { sleep "$seconds" && rm "/tmp/$$"; } </dev/null >/dev/null 2>&1 &
fi

printf 'Content-Type: application/json\r\n\r\n'
# A balloon that may deflate under pressure stays part of MemTotal, so take it off.
exec awk -v cpus="$(nproc)" -v held="$(stat -f -c '%b %f' /tmp)" '
    NF == 1 { boot = $1 }
    { field[$1] = $2 }
    END {
        split(held, blocks)
        memory = field["MemTotal:"] - 4 * (field["balloon_inflate"] - field["balloon_deflate"])
        printf "{\"cpus\": %d, \"memory_mib\": %d, \"held_mib\": %d, \"oom_kills\": %d, \"boot\": \"%s\", \"time\": %d}\n",
            cpus, memory / 1024, (blocks[1] - blocks[2]) / 256, field["oom_kill"], boot, systime()
    }' /proc/meminfo /proc/vmstat /proc/sys/kernel/random/boot_id
