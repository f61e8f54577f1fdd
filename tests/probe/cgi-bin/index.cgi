#!/bin/busybox sh
# shellcheck shell=dash
# Like the small guest's page: /?spin=N counts to N, and /?hold=MIB holds that much memory for a minute.
amount=${QUERY_STRING#*=}
case $QUERY_STRING in
spin=*) while [ "$amount" -gt 0 ]; do amount=$((amount - 1)); done ;;
hold=*) { busybox dd if=/dev/zero bs="${amount}M" count=1 | busybox sh -c 'sleep 60'; } </dev/null >/dev/null 2>&1 & ;;
esac
printf 'Content-Type: text/plain\r\n\r\ndone\n'
