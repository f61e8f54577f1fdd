#!/bin/sh
# shellcheck shell=dash
# Tells the guest's size as it sees it. The query may first ask it to `spin=TURNS` of a loop, to `burn=MILLISECONDS` of
# CPU time, and to `hold=MIB` of memory `for=SECONDS`. `write=NUMBER` adds a line to /disk/journal, durably.
spin=0 burn=0 hold=0 seconds=600
IFS='&'
for pair in $QUERY_STRING; do
    value=${pair#*=}
    case $value in '' | *[!0-9]*) continue ;; esac
    case $pair in
    spin=*) spin=$value ;;
    burn=*) burn=$value ;;
    hold=*) hold=$value ;;
    write=*) echo "$value" >>/disk/journal && sync /disk/journal /disk || exit 1 ;;
    for=*) seconds=$value ;;
    esac
done

unset IFS
# An overloaded guest should still accept connections and tell its size.
[ $((spin + burn)) = 0 ] || renice -n 19 -p $$
while [ "$spin" -gt 0 ]; do
    spin=$((spin - 1))
done
while read -r nanoseconds _ </proc/$$/schedstat && [ "$nanoseconds" -lt $((burn * 1000000)) ]; do :; done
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
