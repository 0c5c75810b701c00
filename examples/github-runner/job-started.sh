#!/bin/bash
# The hook's parent is Runner.Worker, which lives as long as the job.
# A hook that fails would fail the job, which the runner's own hold protects in any case.
idlefence acquire "github-$PPID" --pid "$PPID" --name "$GITHUB_REPOSITORY $GITHUB_JOB" --despite-cordon || true
