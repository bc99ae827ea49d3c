#!/bin/sh
# Usage: keeper.sh PROGRAM [ARGUMENT...]
#
# Runs a program, and prints its exit code. All that the program prints goes to standard error.
# Standard input is a pipe that only racelab holds, so it ends with racelab, even after SIGKILL.
# The program then ends too, with all that it has started.

# A child can leave the process group, but on Linux not the tree below this shell, which adopts orphans.
end_children() {
  for list in /proc/"$1"/task/*/children; do
    children=
    read -r children <"$list"
    for child in $children; do
      kill -s STOP "$child"
      end_children "$child"
    done
  done
  [ "$1" = $$ ] || kill -s KILL "$1"
}

{
  (exec "$@") >&2
  echo $?
} </dev/null &
exec >/dev/null 2>&1
# A program may signal its whole process group.
trap '' HUP INT TERM
read -r _
end_children $$
kill -s KILL 0
