// `sam` is a stand-in throughout. No test gives --docker-bridge, so nothing listens beyond loopback.
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CAUSES } from '../../lib/core/names.ts';
import { readBridge, startRelay } from '../../lib/local/containers.ts';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { listen } from '../../lib/local/servers/emulators.ts';
import { parseRequest } from '../../lib/policy/request.ts';
import { invokeArguments, synthesize } from '../../scripts/sam/programs.ts';
import { policyIn } from '../../scripts/sam/template.ts';
import { judge } from '../../scripts/sam/verdict.ts';
import { idlefence, usersOwnSettings } from '../support/cli.ts';
import { ROOT, scratchFolder, startNode } from '../support/processes.ts';
import { pathWithStandIn } from './path.ts';

const folder = scratchFolder(afterAll);
const PATH = pathWithStandIn(folder);
const VARIABLES = ['IDLEFENCE_TABLE', 'AWS_ENDPOINT_URL_DYNAMODB'];
let synthesized;
beforeAll(async () => {
  synthesized = await synthesize(folder, new AbortController().signal);
});

/** A copy of the synthesized template, after `edit` has had the policy's function and all the resources. */
function variant(name, edit) {
  const template = JSON.parse(readFileSync(synthesized, 'utf8'));
  edit(
    Object.values(template.Resources).find(({ Metadata }) => Metadata?.SamResourceId === 'FencePolicy'),
    template.Resources,
  );
  writeFileSync(join(folder, `${name}.json`), JSON.stringify(template));
  return join(folder, `${name}.json`);
}

async function sam(args, env) {
  const run = startNode(['scripts/sam/main.ts', ...args], { ...loopbackEnvironment(), PATH, ...env });
  return { status: await run.closed, out: run.out, err: run.err.join('\n') };
}

describe('npm run sam', { timeout: 300_000 }, () => {
  test("synthesizes, and gets idle instances for each cause, whatever its user's AWS settings", async () => {
    const user = await usersOwnSettings(onTestFinished);
    // On a loaded machine, each of three cold starts may meet the policy's deadline.
    const ask = () => sam([], { ...user.env, PATH });
    const wasSlow = ({ err }) => /reported (deadline|store-unavailable)/.test(err);
    const { status, out } = await ask().then((first) => (wasSlow(first) ? ask() : first));
    expect(out).toEqual(CAUSES.map((cause) => expect.stringMatching(`^${cause}: FencePolicy returned the idle i-`)));
    expect([status, user.requests]).toEqual([0, []]);
  });

  test('fails on the empty answer of a container that cannot reach the table, and names the option', async () => {
    const { status, out, err } = await sam(['--template', synthesized], { STAND_IN_DOCKER: 'engine' });
    expect([status, out]).toEqual([1, []]);
    expect(err).toMatch(/SCALE_IN: The answer is empty, although 2 instances are idle.*--docker-bridge/s);
    expect(err.match(/^\$ sam local invoke FencePolicy .*sam-env\.json'?$/gm)).toHaveLength(3);
  });

  test('runs the code that the template points to, and fails on an empty answer that comes with no fault', async () => {
    mkdirSync(join(folder, 'empty'));
    writeFileSync(join(folder, 'empty', 'index.mjs'), 'export const handler = async () => ({ InstanceIDs: [] });');
    const template = variant('empty', ({ Metadata }) => Object.assign(Metadata, { 'aws:asset:path': 'empty' }));
    const { status, err } = await sam(['--template', template, '--cause', 'REBALANCE', '--', '--region', 'eu-west-1']);
    expect([status, err]).toEqual([1, expect.stringMatching(/--region eu-west-1\n.*REBALANCE: The answer is empty/s)]);
  });

  test.for([
    [[], { PATH: '/nowhere' }, /no sam on the PATH.*idlefence invoke/],
    [[], { STAND_IN_VERSION: '1.99.0' }, /is 1\.99\.0\. Install .* 1\.147\.1/],
    [['--cause', 'scale-in'], {}, /SCALE_IN, INSTANCE_REFRESH/],
  ])('stops at once on %j %j', async ([args, env, message]) => {
    expect(await sam(args, env)).toEqual({ status: 2, out: [], err: expect.stringMatching(message) });
  });
});

describe('the verdict', () => {
  const logged = (reason) => `START\r${JSON.stringify({ event: 'policy-call', fault: { reason, detail: 'why' } })}\r`;
  test.for([
    ['Docker is not running', 1, '', '', 'failed', /ended with 1/],
    ['the function times out', 0, '\n', '', 'failed', /no answer/],
    ['the function throws', 0, '{"errorType":"Boom"}', '', 'failed', /Boom/],
    ['a busy instance is among the idle', 0, '{"InstanceIDs":["i-idle","i-busy"]}', '', 'failed', /not idle: i-busy\./],
    ['the table is missing', 0, '{"InstanceIDs":[]}', logged('table-not-found'), 'failed', /table-not-found: why/],
    ['the call is too slow', 0, '{"InstanceIDs":[]}', logged('deadline'), 'slow', /emulated/],
  ])('is no pass when %s', ([, status, stdout, stderr, kind, problem]) => {
    expect(judge({ status, stdout, stderr }, ['i-idle'])).toEqual({ kind, problem: expect.stringMatching(problem) });
  });
});

describe('a template', () => {
  test('whose function would call the real DynamoDB, or has no local code, is refused', () => {
    const undeclared = variant('a', ({ Properties }) => delete Properties.Environment.Variables[VARIABLES[1]]);
    expect(() => policyIn(undeclared, VARIABLES)).toThrow(/has no fence/);
    const codeless = variant('b', ({ Metadata }) => delete Metadata['aws:asset:path']);
    expect(() => policyIn(codeless, VARIABLES)).toThrow(/where the code/);
    expect(() => policyIn(join(ROOT, 'cdk.json'), VARIABLES)).toThrow(/is no template/);
  });

  test('with two fences needs a choice', () => {
    const two = variant('c', (policy, resources) => {
      resources.Second = { ...policy, Metadata: { ...policy.Metadata, SamResourceId: 'OtherPolicy' } };
    });
    expect(() => policyIn(two, VARIABLES)).toThrow('FencePolicy, OtherPolicy');
    expect(() => policyIn(two, VARIABLES, 'Third')).toThrow('FencePolicy, OtherPolicy');
    expect(policyIn(two, VARIABLES, 'OtherPolicy')).toBe('OtherPolicy');
  });
});

describe('the parts of --docker-bridge', () => {
  test('only a private address passes', () => {
    expect(readBridge('172.17.0.1')).toBe('172.17.0.1');
    for (const text of ['0.0.0.0', '::', '', 'docker0', '203.0.113.1', '172.32.0.1']) {
      expect(() => readBridge(text)).toThrow('docker network inspect');
    }
  });

  test("SAM is told the host's name only with it", () => {
    const added = (dockerBridge) => invokeArguments({ dockerBridge }).slice(9);
    expect([added(), added('given')]).toEqual([[], ['--add-host', 'host.docker.internal:host-gateway']]);
  });

  test('a relay carries requests both ways, until it is stopped', async () => {
    const echo = await listen(createServer((request, response) => request.pipe(response)));
    onTestFinished(echo.stop);
    const relay = await startRelay('127.0.0.1', 0, echo.url);
    const ask = async (body) => (await fetch(`http://127.0.0.1:${relay.port}`, { method: 'POST', body })).text();
    expect([await ask('one'), await ask('two')]).toEqual(['one', 'two']);
    await expect(startRelay('127.0.0.1', relay.port, echo.url)).rejects.toThrow('EADDRINUSE');
    relay.stop();
    await expect(ask('three')).rejects.toThrow();
  });
});

test('the sample events are those of `idlefence local`, one for each cause', async () => {
  const cwd = scratchFolder();
  const facts = JSON.parse(await idlefence(['local', '--json'], { cwd }).printed(/^{/));
  const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));
  for (const cause of CAUSES) {
    const sample = readJson(ROOT, 'examples', 'events', `${cause.toLowerCase().replaceAll('_', '-')}.json`);
    // Which zones are to shrink depends on how the launches were timed.
    expect({ ...readJson(cwd, facts.events[cause]), CapacityToTerminate: sample.CapacityToTerminate }).toEqual(sample);
    expect(parseRequest(sample).request.quotas).not.toEqual([]);
  }
});
