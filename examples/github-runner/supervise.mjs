// Gives the GitHub Actions runner what it lacks: at SIGTERM, it finishes its job and takes no other.
// Each job gets a just-in-time runner, which exits after that job. An idle runner is stopped only once GitHub has agreed
// to remove it. GitHub refuses that for a runner that has a job, so no job can start between the check and the signal.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { setTimeout } from 'node:timers/promises';

const { GITHUB_RUNNERS_URL, GITHUB_RUNNER_LABELS = '', GITHUB_RUNNER_GROUP_ID } = process.env;
const RETRY_MS = 30_000;

const stopping = new AbortController();
const stopped = once(stopping.signal, 'abort');
process.on('SIGTERM', () => stopping.abort());

/** @param {AbortSignal} signal ends the pause early */
const pause = (signal) => setTimeout(RETRY_MS, undefined, { signal }).catch(() => {});

/**
 * Calls GitHub. It never rejects, since a crash of this process would end the running job.
 * @param {string} method
 * @param {string | number} path
 * @param {object} [body]
 * @returns {Promise<{ status: number, text: string }>}
 */
async function call(method, path, body) {
  try {
    // The token is read each time, so that another program can renew it.
    const token = readFileSync('/etc/github-runner/token', 'utf8').trim();
    const response = await fetch(`${GITHUB_RUNNERS_URL}/${path}`, {
      method,
      headers: { authorization: `Bearer ${token}`, accept: 'application/vnd.github+json' },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(RETRY_MS),
    });
    return { status: response.status, text: await response.text() };
  } catch (error) {
    return { status: 0, text: `${error.cause ?? error}` };
  }
}

/**
 * Runs one runner until it has done a job, or has been stopped while idle. Says whether the next may start at once.
 * @param {{ runner: { id: number }, encoded_jit_config: string }} registration
 */
async function runOnce({ runner: { id }, encoded_jit_config: config }) {
  const child = spawn('setpriv', ['--reuid=runner', '--regid=runner', '--init-groups', './run.sh'], {
    env: { ...process.env, HOME: '/home/runner', USER: 'runner', ACTIONS_RUNNER_INPUT_JITCONFIG: config },
    stdio: 'inherit',
    // run.sh passes no signal on, so it gets a process group that can be signalled as a whole.
    detached: true,
  });
  const over = new AbortController();
  const exited = once(child, 'exit').then(() => over.abort());
  await Promise.race([exited, stopped]);
  while (!over.signal.aborted) {
    const { status, text } = await call('DELETE', id);
    if (status !== 204) console.error(`The runner goes on, since GitHub did not remove it (${status}): ${text}`);
    else if (!over.signal.aborted) process.kill(-child.pid, 'SIGINT');
    await pause(over.signal);
  }
  // GitHub removes a runner after its job, so one that is still there has failed. run.sh exits with 0 either way.
  return (await call('DELETE', id)).status !== 204;
}

while (!stopping.signal.aborted) {
  const { status, text } = await call('POST', 'generate-jitconfig', {
    name: `${hostname().slice(0, 50)}-${randomUUID().slice(0, 8)}`,
    labels: GITHUB_RUNNER_LABELS.split(','),
    runner_group_id: Number(GITHUB_RUNNER_GROUP_ID),
  });
  if (status !== 201) console.error(`GitHub did not register a runner (${status}): ${text}`);
  if (status !== 201 || !(await runOnce(JSON.parse(text)))) await pause(stopping.signal);
}
