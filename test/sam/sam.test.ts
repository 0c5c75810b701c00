// What needs neither SAM nor Docker, and stays on loopback. `npm run test:sam` runs the real tools.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { CAUSES } from '../../lib/core/names.ts';
import { chooseBridge, routeContainersTo, startRelay } from '../../lib/local/containers.ts';
import { findPolicies } from '../../lib/local/sam/template.ts';
import { judge } from '../../lib/local/sam/verdict.ts';
import { listen } from '../../lib/local/servers/emulators.ts';
import { parseRequest } from '../../lib/policy/request.ts';
import { finished, idlefence } from '../support/cli.ts';
import { ROOT, scratchFolder } from '../support/processes.ts';

describe('`idlefence sam` stops at once, and leaves nothing behind,', () => {
  const SAM = 'echo SAM CLI, version 1.170.0';
  const linux = process.platform === 'linux';
  test.for([
    ['with no sam', {}, /no sam on the PATH.*idlefence invoke/],
    ['with an old sam', { sam: 'echo SAM CLI, version 1.99.0' }, /is 1\.99\.0\. Install .* 1\.147\.1/],
    ['with no docker', { sam: SAM }, linux ? /no docker on the PATH/ : /no cdk\.json/],
    ['if Docker is down', { sam: SAM, docker: 'echo Is it up? >&2; exit 1' }, linux ? /Is it up/ : /no cdk\.json/],
  ])('%s', async ([, programs, message]) => {
    const [PATH, cwd] = [scratchFolder(), scratchFolder()];
    for (const [name, script] of Object.entries(programs)) {
      writeFileSync(join(PATH, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
    }
    const result = await finished(['sam'], { cwd, env: { PATH } });
    expect(result).toEqual({ status: 2, out: '', err: expect.stringMatching(message) });
    expect(readdirSync(cwd)).toEqual([]);
  });
});

describe('the verdict', () => {
  const logged = (reason) => `START\r${JSON.stringify({ event: 'policy-call', fault: { reason, detail: 'why' } })}\r`;
  const keptAll = JSON.stringify({ event: 'policy-call', kept: { busy: {}, 'minimum-age': {} } });
  test.for([
    ['Docker is not running', 1, '', '', 'failed', /ended with 1/],
    ['the function times out', 0, '\n', '', 'slow', /no answer/],
    ['the function throws', 0, '{"errorType":"Boom"}', '', 'failed', /Boom/],
    ['a busy instance is among the idle', 0, '{"InstanceIDs":["i-idle","i-busy"]}', '', 'failed', /not idle: i-busy\./],
    ['the function logs nothing', 0, '{"InstanceIDs":[]}', '', 'failed', /logged no reason/],
    ['a rule keeps every instance', 0, '{"InstanceIDs":[]}', keptAll, 'failed', /kept instances as: busy, minimum-age/],
    ['the table is missing', 0, '{"InstanceIDs":[]}', logged('table-not-found'), 'failed', /table-not-found: why/],
    ['the call is too slow', 0, '{"InstanceIDs":[]}', logged('deadline'), 'slow', /emulated/],
  ])('is no pass when %s', ([, status, stdout, stderr, kind, problem]) => {
    expect(judge({ status, stdout, stderr }, ['i-idle'])).toEqual({ kind, problem: expect.stringMatching(problem) });
  });
});

describe('templates', () => {
  const VARIABLES = { IDLEFENCE_TABLE: { Ref: 'Table' }, AWS_ENDPOINT_URL_DYNAMODB: '' };
  const policy = (SamResourceId, Variables = VARIABLES, code = { 'aws:asset:path': 'asset.1' }) => ({
    Type: 'AWS::Lambda::Function',
    Metadata: { SamResourceId, ...code },
    Properties: { Environment: { Variables } },
  });
  function template(Resources) {
    const path = join(scratchFolder(), 'Stack.template.json');
    writeFileSync(path, JSON.stringify({ Resources }));
    return path;
  }

  test('are refused if the function would call the real DynamoDB, or has no local code', () => {
    expect(() => findPolicies([template({ A: policy('A', { IDLEFENCE_TABLE: 't' }) })])).toThrow(/no fence in Stack/);
    expect(() => findPolicies([template({ A: policy('A', VARIABLES, {}) })])).toThrow(/where the code of A is/);
    expect(() => findPolicies([join(ROOT, 'README.md')])).toThrow(/is no template/);
  });

  test('give every policy, or the one that is named', () => {
    const paths = [template({ A: policy('A'), B: policy('B') }), template(undefined), template({ A: policy('A') })];
    expect(findPolicies(paths).map(({ name }) => name)).toEqual(['A', 'B', 'A']);
    expect(findPolicies(paths, 'B')).toEqual([{ name: 'B', template: paths[0] }]);
    expect(() => findPolicies(paths, 'C')).toThrow('one of these policies: A, B.');
  });
});

describe("the containers' route to the table", () => {
  const network = (name, ...Config) => ({ Options: { 'com.docker.network.bridge.name': name }, IPAM: { Config } });
  const OWN = network('br0', { Subnet: '192.168.1.0/24', Gateway: '192.168.1.5' });
  const INSPECTED = JSON.stringify([OWN, network('docker0', { Subnet: 'fd00::/64' }, { Subnet: '172.17.0.0/16' })]);

  test('is on docker0, unless the user names another bridge', () => {
    expect(chooseBridge(INSPECTED)).toEqual({ address: '172.17.0.1', subnet: '172.17.0.0/16' });
    expect(chooseBridge(INSPECTED, '192.168.1.5')).toEqual({ address: '192.168.1.5', subnet: '192.168.1.0/24' });
    expect(() => chooseBridge(JSON.stringify([OWN]))).toThrow(/no bridge docker0.*192\.168\.1\.5/);
  });

  test.for(['0.0.0.0', '::', '', 'docker0', '10.0.0.7'])('is never on %j, which is no bridge', (address) => {
    expect(() => chooseBridge(INSPECTED, address)).toThrow('(192.168.1.5, 172.17.0.1)');
  });

  test("is Docker Desktop's name for this machine where there is no bridge", async () => {
    const { samVariables } = await routeContainersTo('http://127.0.0.1:8000');
    expect(samVariables.Parameters.AWS_ENDPOINT_URL_DYNAMODB).toBe('http://host.docker.internal:8000');
  });

  async function relayFor(subnet) {
    const echo = await listen(createServer((request, response) => request.pipe(response)));
    const relay = await startRelay({ address: '127.0.0.1', subnet }, 0, echo.url);
    onTestFinished(() => Promise.all([relay.stop(), echo.stop()]));
    const ask = async (body) => (await fetch(`http://127.0.0.1:${relay.port}`, { method: 'POST', body })).text();
    return { ask, stop: relay.stop };
  }

  test("carries the subnet's requests both ways, until it is stopped", async () => {
    const { ask, stop } = await relayFor('127.0.0.0/24');
    expect([await ask('one'), await ask('two')]).toEqual(['one', 'two']);
    stop();
    await expect(ask('three')).rejects.toThrow();
  });

  test('drops a connection from outside the subnet', async () => {
    await expect((await relayFor('127.0.1.0/24')).ask('one')).rejects.toThrow();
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
