#!/bin/sh
# Renders a frame a second. The job's body is a name and a number of frames, such as "harbour 300".
# On SIGUSR1 it saves its place and hands the job over. On AWS, save to S3 or EFS, which the next instance can read.
trap 'leaving=yes' USR1
read -r name frames
checkpoint="${CHECKPOINTS:-.}/$(basename -- "$name").checkpoint"
frame=$(cat "$checkpoint" 2>/dev/null || echo 0)
echo "$name: starting at frame $frame of $frames"

while [ "$frame" -lt "$frames" ]; do
  if [ -n "$leaving" ]; then
    echo "$frame" >"$checkpoint" || exit
    echo "$name: saved frame $frame, because of $(cat "$IDLEFENCE_NOTICE_FILE")"
    exit 75
  fi
  echo "{\"remaining\":\"$((frames - frame))s\"}" >"$IDLEFENCE_REPORT_FILE"
  sleep 1
  frame=$((frame + 1))
done
rm -f "$checkpoint"
echo "$name: done"
