import { describe, expect, test } from 'vitest';
import { functionArn, ROLE_ARN, refusal, startAutoScaling } from '../support/auto-scaling-server.ts';
import { useCloud } from '../support/cloud.ts';
import { CLI, eventually, startNode } from '../support/processes.ts';
import { awsError } from '../support/proxy.ts';
import { GROUP, many } from '../support/records.ts';

const scene = useCloud();
const ALIAS = functionArn('fence:idlefence');
const OTHER = functionArn('theirs');
const WORKING = [{ id: 'i-idle' }, { id: 'i-busy', state: 'busy' }];

async function setUp({ onTestFinished: whenDone }, { others = [], ...settings } = {}) {
  const s = await scene({ whenDone });
  const aws = await startAutoScaling();
  whenDone(() => aws.stop());
  aws.callable.add(ALIAS);
  const group = aws.addGroup(GROUP, [...(await s.seed(WORKING)), ...others], settings);
  const env = { ...s.environment(), AWS_ENDPOINT_URL_AUTO_SCALING: aws.url, IDLEFENCE_GROUP: GROUP };
  function start(args, more) {
    return startNode([CLI, ...args], { ...env, ...more }, whenDone);
  }
  async function cli(args, more) {
    const { closed, out, err } = start(args, more);
    return { status: await closed, out: out.join('\n'), err: err.join('\n') };
  }
  const attach = (...flags) => cli(['attach', '--alias-arn', ALIAS, ...flags]);
  const detach = (...flags) => cli(['detach', ...flags]);
  return { ...s, aws, group, start, cli, attach, detach, writes: () => aws.inputsOf('UpdateAutoScalingGroup') };
}

describe.concurrent('idlefence attach and detach', () => {
  test('change the termination policies alone, write no record, and are safe to repeat', async (context) => {
    const s = await setUp(context, { TerminationPolicies: ['OldestLaunchTemplate', 'OldestInstance'] });
    const diff = (sign) => `  ${sign} ${ALIAS}\n    OldestLaunchTemplate\n    OldestInstance\n`;
    expect(await s.attach('--yes')).toEqual({
      status: 0,
      out: expect.stringContaining(`${diff('+')}Attached`),
      err: '',
    });
    expect(await s.attach()).toMatchObject({ status: 0, out: expect.stringContaining('attached already') });
    expect(await s.detach('-y')).toMatchObject({ status: 0, out: expect.stringContaining(`${diff('-')}Detached`) });
    expect(await s.detach()).toMatchObject({ status: 0, out: expect.stringContaining('No policy is attached') });
    expect(s.writes()).toEqual([
      { AutoScalingGroupName: GROUP, TerminationPolicies: [ALIAS, 'OldestLaunchTemplate', 'OldestInstance'] },
      { AutoScalingGroupName: GROUP, TerminationPolicies: ['OldestLaunchTemplate', 'OldestInstance'] },
    ]);
    expect(s.proxies.dynamodb.seen.map(({ action }) => action)).toEqual(['Query', 'BatchGetItem']);
  });

  test('show the change before making it, with --json too, and read their settings from variables', async (context) => {
    const s = await setUp(context);
    const shown = Promise.withResolvers();
    s.aws.on.UpdateAutoScalingGroup = (act) => shown.promise.then(act);
    const attach = s.start(['attach', '--yes', '--json'], { IDLEFENCE_ALIAS_ARN: ALIAS });
    await eventually(() => attach.err.includes(`  + ${ALIAS}`));
    shown.resolve();
    expect(await attach.closed).toBe(0);
    expect(attach.out.map((line) => JSON.parse(line))).toEqual([
      { outcome: 'changed', group: GROUP, before: ['Default'], after: [ALIAS, 'Default'], obstacles: [], warnings: [] },
    ]);
  });

  test('change nothing in a dry run, or with no terminal and no --yes', async (context) => {
    const s = await setUp(context);
    const out = expect.stringContaining(`+ ${ALIAS}`);
    expect(await s.attach('--dry-run', '--yes')).toMatchObject({ status: 0, out });
    expect(await s.attach()).toEqual({ status: 2, out, err: expect.stringContaining('--yes') });
    expect(s.writes()).toEqual([]);
  });

  test('attach refuses while an instance has no record, until it has one', async (context) => {
    const s = await setUp(context, { others: [{ id: 'i-bare' }] });
    expect(await s.attach('--yes')).toMatchObject({
      status: 1,
      out: expect.stringMatching(/i-bare\n +No worker has written a record/),
    });
    expect(s.writes()).toEqual([]);
    await s.seed([{ id: 'i-bare' }]);
    expect(await s.attach('--yes')).toMatchObject({ status: 0 });
  });

  test('attach reads all of 30,000 instances, and names a few', async (context) => {
    const s = await setUp(context, { others: many(29_998, 'a') });
    s.proxies.dynamodb.on.BatchGetItem = (forward) =>
      s.proxies.dynamodb.count('BatchGetItem') > 8 ? { status: 200, body: { Responses: {} } } : forward();
    const { status, out, err } = await s.attach('--yes', '--json');
    expect([status, s.proxies.dynamodb.count('BatchGetItem')]).toEqual([1, 300]);
    expect(JSON.parse(out).obstacles.map(({ instances }) => instances.length)).toEqual([29_998]);
    expect(err).toContain('i-a00009 and 29988 more');
  });

  test('attach takes the place of another function only when told to', async (context) => {
    const s = await setUp(context, { TerminationPolicies: [OTHER, 'NewestInstance'] });
    expect(await s.attach('--yes', '--force')).toMatchObject({ status: 1, out: expect.stringContaining('--replace') });
    expect((await s.attach('--yes', '--replace')).out).toContain(`  - ${OTHER}\n  + ${ALIAS}\n    NewestInstance`);
    expect(s.group.TerminationPolicies).toEqual([ALIAS, 'NewestInstance']);
  });

  test('detach leaves Default, needs no table, and holds back while a scale-in waits', async (context) => {
    const s = await setUp(context, { TerminationPolicies: [ALIAS], DesiredCapacity: 1 });
    expect(await s.detach('--yes')).toMatchObject({
      status: 1,
      out: expect.stringMatching(/of 2 and wants 1.*--force/s),
    });
    expect(s.writes()).toEqual([]);
    expect(await s.cli(['detach', '--yes', '--force'], { IDLEFENCE_TABLE: '' })).toMatchObject({ status: 0 });
    expect([s.group.TerminationPolicies, s.proxies.dynamodb.seen]).toEqual([['Default'], []]);
  });

  test('a missing permission on the alias comes with the command that grants it', async (context) => {
    const s = await setUp(context);
    s.aws.callable.clear();
    const { status, err } = await s.attach('--yes');
    expect([status, s.group.TerminationPolicies]).toEqual([1, ['Default']]);
    expect(err).toMatch(new RegExp(`add-permission --function-name ${ALIAS} .* --principal ${ROLE_ARN}$`));
  });

  test('a table that may not be read stops attach', async (context) => {
    const s = await setUp(context);
    s.proxies.dynamodb.on.BatchGetItem = () => awsError('AccessDeniedException');
    expect(await s.attach('--yes', '--force')).toMatchObject({ status: 1, err: expect.stringMatching('BatchGetItem') });
    expect(s.writes()).toEqual([]);
  });

  test("Auto Scaling's text stays text", async (context) => {
    const s = await setUp(context, { Tags: [{ Key: 'aws:cloudformation:stack-name', Value: 'a\u202eb' }] });
    s.aws.on.UpdateAutoScalingGroup = () => Promise.reject(refusal('ValidationError', 'c\u009bd'));
    const { out, err } = await s.attach('--yes');
    expect([out, err]).toEqual([expect.stringContaining('a\\u202eb'), expect.stringContaining('c\\u009bd')]);
  });

  test.for([
    [['--group', 'wrokers'], {}, /no Auto Scaling group "wrokers" in us-east-1/],
    [[], { IDLEFENCE_GROUP: '' }, /IDLEFENCE_GROUP\) is missing/],
    [[], { AWS_REGION: undefined, AWS_EC2_METADATA_DISABLED: 'true' }, /Set AWS_REGION/],
    [['--table', 'no-such-table'], {}, /no-such-table.*--table/],
    [['--alias-arn', 'fence'], {}, /--alias-arn.*whole ARN/],
    [['--alias-arn', functionArn('fence:$LATEST')], {}, /not of \$LATEST/],
    [['--alias-arn', ALIAS.replace('us-east-1', 'eu-west-1')], {}, /in eu-west-1 .* group is in us-east-1/],
  ])('attach refuses %j %j as wrong input', async ([flags, env, message], context) => {
    const s = await setUp(context);
    const alias = flags.includes('--alias-arn') ? [] : ['--alias-arn', ALIAS];
    const { status, err } = await s.cli(['attach', '--yes', ...alias, ...flags], env);
    expect([status, err, s.writes()]).toEqual([2, expect.stringMatching(message), []]);
    expect(err).not.toMatch(/\n\s+at /);
  });
});
