// Stand-ins for GitHub, Buildkite and their runners. They have only what the recipes rely on: which process runs the
// hooks, that a failing hook fails the job, what a signal does, and that GitHub does not remove a runner that has a job.
import { createServer } from 'node:http';
import { listen } from '../../lib/local/servers/emulators.ts';

export const TOKEN = 'test-token';

/** Hands out `queue` to the runners that ask. `results` has each job's exit status. */
export async function startCiService(whenDone) {
  const service = { queue: [], results: {}, polls: 0, refusedRemovals: 0 };
  /** By id, whether a just-in-time runner has a job. */
  const busy = new Map();
  let lastId = 0;

  function answer({ method, url, headers }) {
    const [, action, id, name, status] = url.replace('/actions/runners', '').split('/');
    if (action === 'take') {
      service.polls++;
      const job = (id === 'buildkite' || busy.has(id)) && service.queue.shift();
      if (job && busy.has(id)) busy.set(id, true);
      return [200, job || ''];
    }
    if (action === 'done') {
      service.results[name] = status;
      busy.delete(id);
      return [200];
    }
    if (headers.authorization !== `Bearer ${TOKEN}`) return [401];
    if (method === 'POST' && action === 'generate-jitconfig') {
      busy.set(`${++lastId}`, false);
      return [201, JSON.stringify({ runner: { id: lastId }, encoded_jit_config: `${lastId}` })];
    }
    if (!busy.get(action)) return [busy.delete(action) ? 204 : 404];
    service.refusedRemovals++;
    return [422, 'The runner has a job.'];
  }

  const server = await listen(
    createServer((request, response) => {
      const [status, body] = answer(request);
      response.writeHead(status).end(body);
    }),
  );
  whenDone(() => server.stop());
  return Object.assign(service, { url: server.url });
}

/** A job starts a daemon, waits for the file /srv/NAME, and fails unless the daemon is still there. */
const jobScript = (before, after) => `set -e
  ${before}
  daemon=$(setsid node -e 'process.on("SIGTERM", () => process.exit()); console.log(process.pid); setInterval(() => {}, 1e6)' \\
    >/tmp/daemon 2>&1 & until [ -s /tmp/daemon ]; do sleep 0.1; done; cat /tmp/daemon; rm /tmp/daemon)
  echo "started $JOB as $(id -un)"
  until [ -e "/srv/$JOB" ]; do sleep 0.1; done
  kill -0 "$daemon"
  ${after}
  exit 0`;

/** A program that takes jobs until `stop` is set. `setUp` defines `id`, `script`, `variables` and `afterJob`. */
const listener = (url, setUp) => `#!/usr/local/bin/node
  const { spawn } = require('node:child_process');
  let stop, job;
  ${setUp}
  (async () => {
    while (!stop) {
      const JOB = await (await fetch('${url}/take/' + id)).text();
      if (!JOB) { await new Promise((resolve) => setTimeout(resolve, 200)); continue; }
      job = spawn('bash', ['-c', script], { env: { ...process.env, JOB, ...variables(JOB) }, stdio: 'inherit' });
      const status = await new Promise((resolve) => job.on('exit', (code, signal) => resolve(code ?? signal)));
      await fetch(['${url}/done', id, JOB, status].join('/'));
      afterJob();
    }
  })();`;

const buildkiteHook = (name) => `bash -c '. /etc/buildkite-agent/hooks/${name}'`;

export const buildkiteFiles = (url) => ({
  '/usr/bin/buildkite-agent': listener(
    url,
    `const id = 'buildkite', afterJob = () => {};
    const script = ${JSON.stringify(jobScript(buildkiteHook('environment'), buildkiteHook('pre-exit')))};
    const variables = (JOB) => ({ BUILDKITE_JOB_ID: JOB, BUILDKITE_PIPELINE_SLUG: 'site' });
    process.on('SIGTERM', () => { if (stop) job?.kill(); stop = true; });`,
  ),
  '/etc/systemd/system/buildkite-agent.service':
    '[Service]\nUser=buildkite-agent\nExecStart=/usr/bin/buildkite-agent start\n[Install]\nWantedBy=multi-user.target\n',
});

const githubHook = (name) => `bash -e "$ACTIONS_RUNNER_HOOK_JOB_${name}"`;

export const githubFiles = (url) => ({
  '/opt/actions-runner/run.sh': '#!/bin/bash\n./Runner.Listener\nexit 0\n',
  '/opt/actions-runner/Runner.Listener': listener(
    url,
    `const id = process.env.ACTIONS_RUNNER_INPUT_JITCONFIG, afterJob = () => { stop = true; };
    const script = ${JSON.stringify(jobScript(githubHook('STARTED'), githubHook('COMPLETED')))};
    const variables = (JOB) => ({ GITHUB_REPOSITORY: 'site', GITHUB_JOB: JOB });
    for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => { job?.kill(); stop = true; });`,
  ),
});
