#!/bin/sh
# Usage: keeper.sh FOLDER SIGNAL
#
# Leads a process group. Once racelab is gone, it sends SIGNAL to the group and removes FOLDER.
# Standard input is a pipe that only racelab holds, so it ends with racelab, even after SIGKILL.
# Standard output is the reading end of a pipe that all members and their children hold.

trap '' HUP INT TERM "$2"
cat <&1 >/dev/null &
until_all_are_gone=$!
read -r _
kill -s "$2" 0
# A member that is stopped must run to take the signal.
kill -s CONT 0
# PostgreSQL gives its backends five seconds.
(sleep 6; kill -s KILL "$until_all_are_gone") &
wait "$until_all_are_gone"
rm -rf "$1"
kill -s KILL 0
