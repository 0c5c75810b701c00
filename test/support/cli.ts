import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import { scan } from '../../lib/host/process/proc.ts';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { listen } from '../../lib/local/servers/emulators.ts';
import { CLI, eventually, startNode } from './processes.ts';

/** Starts the built CLI. `family` lists it and all that it started, where the system can tell. */
export function idlefence(args, { whenDone, cwd, env, input, cli = CLI } = {}) {
  const mark = `idlefence-test-${randomUUID()}`;
  const run = startNode([cli, ...args], { ...loopbackEnvironment(), ...env, TEST_MARK: mark }, whenDone, cwd);
  run.child.stdin.on('error', () => {}).end(input);
  return { ...run, family: () => scan().filter(({ marks }) => marks?.includes(mark)) };
}

export async function finished(args, options) {
  const run = idlefence(args, options);
  return { status: await run.closed, out: run.out.join('\n'), err: run.err.join('\n') };
}

/** Asks again if the call met its deadline, as it may on a loaded machine. */
export const invoke = (args, options) =>
  eventually(async () => {
    const result = await finished(['invoke', ...args], options);
    return !/reported (deadline|store-unavailable)/.test(result.err) && result;
  });

/** The settings of a user who has an account, with a loopback server that counts what is sent there. */
export async function usersOwnSettings(whenDone) {
  const requests = [];
  const server = await listen(
    createServer((request, response) => {
      requests.push(request.url);
      response.writeHead(400).end();
    }),
  );
  whenDone(() => server.stop());
  const endpoints = { dynamodb: server.url, sqs: server.url, metadata: server.url };
  const env = {
    ...loopbackEnvironment(endpoints),
    AWS_ENDPOINT_URL: server.url,
    AWS_PROFILE: 'production',
    AWS_REGION: 'eu-north-1',
    AWS_USE_FIPS_ENDPOINT: 'true',
    AWS_DEFAULTS_MODE: 'auto',
    IDLEFENCE_TABLE: 'production',
    IDLEFENCE_GROUP: 'production',
  };
  return { env, requests };
}
