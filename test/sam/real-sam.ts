// The docs' commands under the real SAM CLI and a real Docker engine. check.sh installs them, and runs this file.
import { execFile } from 'node:child_process';
import { globSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CAUSES } from '../../lib/core/names.ts';
import { judge } from '../../lib/local/sam/verdict.ts';
import { usersOwnSettings } from '../support/cli.ts';
import { eventually } from '../support/processes.ts';
import { BLOCKS, docker, documented, IMAGE, mountClone, setUpSam, start, type } from './terminal.ts';

const app = process.env.USERS_APP;
const clone = mountClone();
const readJson = (...path) => JSON.parse(readFileSync(join(...path), 'utf8'));
const causesOf = (command) => (command.includes('--cause') ? CAUSES.filter((one) => command.includes(one)) : CAUSES);
const returned = (cause, who, most = 2) =>
  expect.stringMatching(`^${cause}: ${who} returned the idle (i-\\w+, ){1,${most}}and no busy instance`);
const answersIn = (stdout) => stdout.split('\n').filter((line) => /^[A-Z_]+: /.test(line));

/** Its containers are to docker0 what another machine is: they can send packets to its address, from outside it. */
let otherNetwork;
beforeAll(() => {
  console.log([...setUpSam(), `CDK CLI ${readJson(app, 'node_modules/aws-cdk/package.json').version}`].join('\n'));
  otherNetwork = docker('network', 'create', '--subnet', '172.30.0.0/24', '--gateway', '172.30.0.1', 'other');
});

afterEach(() => {
  expect(docker('ps', '--all', '--quiet')).toBe('');
  expect([app, clone].flatMap((cwd) => globSync('.idlefence-sam-*', { cwd }))).toEqual([]);
});

test.for(documented(/^npm run (-s )?sam\b/))("`%s` in a clone ignores its user's AWS settings", async (command) => {
  const { env, requests } = await usersOwnSettings(onTestFinished);
  const theirs = Object.fromEntries(Object.entries(env).filter(([name]) => /^(AWS|IDLEFENCE)_/.test(name)));
  const { status, stdout, stderr } = await type(command, clone, theirs);
  expect(status, stderr).toBe(0);
  expect(answersIn(stdout)).toEqual(causesOf(command).map((cause) => returned(cause, 'FencePolicy in idlefence')));
  expect(stderr).not.toContain('Cannot detect function id');
  expect(requests).toEqual([]);
});

test.for(documented(/^npx idlefence sam\b/))("`%s` in a user's app runs each policy", async (command) => {
  const { status, stdout, stderr } = await type(command, app);
  expect(status, stderr).toBe(0);
  expect(answersIn(stdout)).toEqual([
    ...causesOf(command).map((cause) => returned(cause, 'FencePolicy in Builds')),
    ...causesOf(command).map((cause) => returned(cause, 'FarmPolicy in LiveRenders\\w*', 1)),
  ]);
});

const [INVOKE] = documented(/^sam local invoke /);
const [SYNTH, LOCAL] = BLOCKS.find((commands) => commands.includes(INVOKE));

/** Runs the docs' `idlefence local` until the suite ends. */
function useFleet(cwd, command) {
  const fleet = {};
  let terminal;
  beforeAll(async () => {
    const synthesized = await type(SYNTH, cwd);
    expect(synthesized.status, synthesized.stderr).toBe(0);
    terminal = start(command, cwd);
    await Promise.race([terminal.printed(/^Ctrl-C stops/), terminal.closed]);
    fleet.idle = terminal.out.filter((line) => /\bidle\b/.test(line)).flatMap((line) => /\bi-\w+/.exec(line) ?? []);
    expect(fleet.idle, terminal.err.join('\n')).toHaveLength(3);
  });
  afterAll(async () => {
    terminal?.pressCtrlC();
    await terminal?.closed;
  });
  /** Asks again if the call met its deadline, as it may on a loaded machine. */
  fleet.ask = async (invoke, attempts = 3) => {
    const output = await type(invoke, cwd);
    const verdict = judge(output, fleet.idle);
    if (verdict.kind === 'slow' && attempts > 1) return fleet.ask(invoke, attempts - 1);
    expect(verdict.problem, output.stderr).toBeUndefined();
    return JSON.parse(output.stdout).InstanceIDs;
  };
  return fleet;
}

describe('by hand, in a clone,', () => {
  const fleet = useFleet(clone, LOCAL);

  test.for(CAUSES)('an idle instance comes back for %s', async (cause) => {
    const file = `${cause.toLowerCase().replaceAll('_', '-')}.json`;
    const invoke = INVOKE.replace('scale-in.json', file);
    expect(readJson(clone, /--event (\S+)/.exec(invoke)[1]).Cause).toBe(cause);
    expect(fleet.idle).toContain((await fleet.ask(invoke))[0]);
  });

  test("the table answers SAM's containers, and nothing outside their network", async () => {
    const { AWS_ENDPOINT_URL_DYNAMODB: url } = readJson(clone, '.idlefence', 'sam-env.json').Parameters;
    const script = `fetch('${url}').then(() => 'answered', ({ cause }) => cause.code).then(console.log)`;
    async function from(network) {
      const args = ['run', '--rm', '--network', network, IMAGE, '/var/lang/bin/node', '--eval', script];
      return (await promisify(execFile)('docker', args)).stdout.trim();
    }
    expect(await from('bridge')).toBe('answered');
    // These codes mean that the connection arrived and was closed, so it is not a missing route that stops it.
    expect(await from(otherNetwork)).toBeOneOf(['ECONNRESET', 'EPIPE', 'UND_ERR_SOCKET']);
  });
});

describe("in a user's app,", () => {
  const fleet = useFleet(app, LOCAL.replace('npm run -s idlefence --', 'npx idlefence'));

  test('their own handler returns an idle instance by hand', async () => {
    const [template] = globSync('cdk.out/assembly-Live/*.template.json', { cwd: app });
    const invoke = INVOKE.replace('FencePolicy', 'FarmPolicy')
      .replace(/--template \S+/, `--template ${template}`)
      .replace(/--event \S+/, '--event .idlefence/event.json');
    expect(await fleet.ask(invoke)).toEqual([expect.toBeOneOf(fleet.idle)]);
  });

  test('`idlefence sam` takes a template, a function, a cause and arguments for SAM, and gives JSON', async () => {
    const flags = '--template cdk.out/Builds.template.json --function FencePolicy --cause REBALANCE --json';
    const { status, stdout, stderr } = await type(`npx idlefence sam ${flags} -- --debug`, app);
    expect(status, stderr).toBe(0);
    const instanceIds = expect.arrayContaining([expect.stringMatching(/^i-/)]);
    expect(JSON.parse(stdout)).toEqual({ stack: 'Builds', function: 'FencePolicy', cause: 'REBALANCE', instanceIds });
    // SAM prints this only with --debug.
    expect(stderr).toContain('Cleaning all decompressed code dirs');
  });

  /** The command for a copy of a template, after `edit` has had the policy's function. */
  function samWith(edit) {
    const template = readJson(app, 'cdk.out', 'Builds.template.json');
    edit(Object.values(template.Resources).find(({ Metadata }) => Metadata?.SamResourceId === 'FencePolicy'));
    writeFileSync(join(app, 'cdk.out', 'Edited.template.json'), JSON.stringify(template));
    return 'node_modules/.bin/idlefence sam --template cdk.out/Edited.template.json';
  }

  test('`idlefence sam` fails on an empty answer, and names the rule that kept the instances', async () => {
    const IDLEFENCE_POLICY = JSON.stringify({ keep: [['minimumIdleTime', '1h']] });
    const command = samWith(({ Properties }) => Object.assign(Properties.Environment.Variables, { IDLEFENCE_POLICY }));
    const { status, stdout, stderr } = await type(command, app);
    expect([status, stdout]).toEqual([1, '']);
    expect(stderr).toMatch(/SCALE_IN: FencePolicy in Edited failed. The answer is empty.* kept .*minimum-idle-time/);
  });

  test('`idlefence sam` fails after three tries if the container cannot reach the table', async () => {
    const { status, stdout, stderr } = await type(`${samWith(() => {})} --docker-bridge 172.30.0.1`, app);
    expect([status, stdout]).toEqual([1, '']);
    expect(stderr.match(/^\$ sam local invoke /gm)).toHaveLength(3);
    expect(stderr).toMatch(/failed\. The answer is empty.* reported (store-unavailable|deadline)/);
  });

  test.for([
    ['Ctrl-C', (run) => run.pressCtrlC()],
    ['SIGTERM', (run) => run.child.kill('SIGTERM')],
  ])('%s in the midst of a call leaves no container', async ([, interrupt]) => {
    const code = join(app, 'cdk.out', 'endless');
    mkdirSync(code, { recursive: true });
    const source = "export const handler = () => new Promise(() => setInterval(console.log, 100, 'still running'));";
    writeFileSync(join(code, 'index.mjs'), source);
    const command = samWith(({ Metadata, Properties }) => {
      Metadata['aws:asset:path'] = code;
      Properties.Timeout = 900;
    });
    const run = start(`exec ${command}`, app);
    await eventually(() => run.err.some((line) => line.includes('still running')));
    interrupt(run);
    expect(await run.closed).toBe(130);
  });
});
