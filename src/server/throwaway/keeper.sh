#!/bin/sh
# Usage: keeper.sh FOLDER SIGNAL
#
# Leads a process group. Once racelab is gone, it sends SIGNAL to the group and removes FOLDER.
# Standard input is a pipe that only racelab holds, so it ends with racelab, even after SIGKILL.
# Standard output is the reading end of a pipe that all members and their children hold.

trap '' HUP INT TERM "$2"
cat <&1 >/dev/null &
read -r _
kill -s "$2" 0
# A member that is stopped must run to take the signal.
kill -s CONT 0
wait
rm -rf "$1"
