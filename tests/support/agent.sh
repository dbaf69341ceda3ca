#!/bin/bash
# Stands in for an agent's program as a real host's team worker. It shows a prompt, says that it is
# working when given a task, and exits when asked to, unless $HOME/stubborn-<its name> exists.
case "$1" in
  --version | -V) echo "stand-in 2.1.358"; exit ;;
  features | --help) exit ;;
esac
worker=${OMX_TEAM_INTERNAL_WORKER:-${OMK_TEAM_WORKER:-$OMC_TEAM_WORKER}}
name=${worker#*/}
team=${OMC_TEAM_STATE_ROOT:-${OMX_TEAM_STATE_ROOT:-$OMK_TEAM_STATE_ROOT}/team/${worker%/*}}
prompt='›'
[ -z "$OMC_TEAM_WORKER" ] || prompt='>'
[ ! -e "$HOME/stubborn-$name" ] || trap '' INT HUP TERM
echo $$ > "$HOME/pid-$name"
stty -echo  # hosts take a line that is still on the screen for one that was not submitted
while printf '\033[2J\033[H%s ' "$prompt" && read -r _; do
  [ ! -e "$team/workers/$name/shutdown-request.json" ] || [ -e "$HOME/stubborn-$name" ] || exit
  printf '{"state":"working","current_task_id":"%s","updated_at":"%s","launch_attempt_id":"%s"}' \
    "${name#worker-}" "$(date -u +%FT%T.%3NZ)" "$OMC_WORKER_LAUNCH_ATTEMPT_ID" > "$team/workers/$name/status.json"
done
[ ! -e "$HOME/stubborn-$name" ] || exec sleep 600
