#!/bin/bash
# If the job is killed before this hook runs, its hold ends with its processes.
idlefence release "github-$PPID" || true
