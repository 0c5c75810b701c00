import { CreateTableCommand, DynamoDBClient } from '@aws-sdk/client-dynamodb';
import { expect, onTestFinished, test, vi } from 'vitest';
import { describeTable } from '../../../lib/aws/create-table.ts';
import { functions } from '../../../lib/aws/functions.ts';
import { reportText } from '../../../lib/cli/commands/doctor.ts';
import { ServiceError } from '../../../lib/core/errors.ts';
import { HOUR, MINUTE } from '../../../lib/core/timing.ts';
import { ROLE_ARN } from '../../../lib/local/environment.ts';
import { invokeGrant, startFunctionServer } from '../../../lib/local/servers/function-server.ts';
import { examine } from '../../../lib/operator/doctor/doctor.ts';
import { simulatedAliasArn } from '../../../lib/sim/group-services.ts';
import { useCloud } from '../../support/cloud.ts';
import { observed } from '../../support/observed-fleet.ts';
import { HOOK } from '../../support/reconciled-fleet.ts';
import { holdOf } from '../../support/records.ts';
import { storeSizing } from '../../support/sizing.ts';

const scene = useCloud();

/** A sound set-up, which each test breaks in one way. The function is read through the real SDK. */
async function setUp(states = ['idle', 'busy']) {
  const s = await observed(states, { terminationHook: { ...HOOK, defaultResult: 'ABANDON', retainOnAbandon: true } });
  const arn = simulatedAliasArn(s.group);
  const lambda = { arn, variables: { IDLEFENCE_TABLE: 'fence' }, statements: [invokeGrant(arn, ROLE_ARN)] };
  const server = await startFunctionServer(lambda);
  vi.stubEnv('AWS_ENDPOINT_URL_LAMBDA', server.url);
  onTestFinished(() => vi.unstubAllEnvs() && server.stop());
  const parts = {
    lambda,
    table: { hasKey: true, indexStatus: 'ACTIVE', ttlAttribute: 'expiresAt' },
    queue: { fifo: false, retentionMs: 96 * HOUR, maxReceives: 5 },
    expected: { table: 'fence', policy: true, centralProtection: false },
    changes: { roleArn: ROLE_ARN },
    describeAlarms: async () => [{ name: 'FleetSilent', notifies: true }],
  };
  return Object.assign(s, parts, {
    report: async () =>
      examine(await s.described(s.changes), s.expected, {
        ...s.observer,
        functions: functions(),
        queues: new Map([['jobs', { describe: async () => s.queue }]]),
        describeTable: async () => s.table,
        describeAlarms: s.describeAlarms,
      }),
  });
}

const set = (part, values) => (s) => Object.assign(s[part], values);
const grant = (changes) => (s) => Object.assign(s.lambda.statements[0], changes);
const all =
  (...steps) =>
  (s) =>
    Promise.all(steps.map((step) => step(s)));
const protect = (s) => s.group.setInstanceProtection([s.ids[0]], true);
const runningFor = (ageMs) => (s) =>
  s.edit(s.ids[1], () => ({
    holds: { h: holdOf({ outlook: { starts: [s.time.clock.now() - ageMs], lengthsMs: [] } }) },
  }));
const continuing = (s) => s.group.setTerminationHook(HOOK);
const alarms = (describeAlarms) => (s) => Object.assign(s, { describeAlarms });
const refuse = (fault) => () => Promise.reject(new ServiceError(fault, 'It failed.'));

const sized = (changes) => async (s) => storeSizing({ ...s.time, store: s.store }, await s.described(), changes);
const withPolicies =
  (...names) =>
  (s) =>
    Object.assign(s.observer.autoScaling, { scalingPolicies: async () => names });

const CASES = {
  'a sound set-up': [() => {}],
  'a fleet that the reconciler sizes': [sized()],
  "a scaling policy of the user's alone": [withPolicies('cpu')],
  'a scaling policy beside the scaler': [all(sized(), withPolicies('cpu')), 'fault other-scaling-policy'],
  'a scaler that has stopped': [sized({ at: -HOUR }), 'fault scaling-stopped'],
  'launches that fail': [sized({ reason: 'launches-failing' }), 'warning launches-failing'],
  'no policy': [set('changes', { terminationPolicies: ['Default'] }), 'fault no-policy'],
  'no policy, as meant': [
    all(set('changes', { terminationPolicies: ['Default'] }), set('expected', { policy: false })),
  ],
  'a policy out of order': [
    (s) => set('changes', { terminationPolicies: ['Default', s.lambda.arn] })(s),
    'fault not-first',
  ],
  'another function': [set('expected', { aliasArn: 'arn:other' }), 'fault other-function'],
  'no resource policy': [set('lambda', { statements: [] }), 'fault no-permission'],
  'a grant to the service': [grant({ Principal: { Service: 'autoscaling.amazonaws.com' } }), 'fault no-permission'],
  'a role with a suffix': [set('changes', { roleArn: `${ROLE_ARN}_blue` }), 'fault no-permission'],
  'a grant of another action': [grant({ Action: 'lambda:InvokeFunctionUrl' }), 'fault no-permission'],
  'a grant in lists': [grant({ Action: ['lambda:*'], Principal: { AWS: ['arn:other', ROLE_ARN] } })],
  'a grant with a condition': [grant({ Condition: {} }), 'warning conditional-permission'],
  'a denial': [(s) => s.lambda.statements.push({ Effect: 'Deny', Principal: '*', Action: '*' }), 'fault invoke-denied'],
  'a deleted function': [set('lambda', { arn: 'arn:other' }), 'fault no-permission', 'fault not-found'],
  'a function on another table': [set('expected', { table: 'other' }), 'fault other-table'],
  'a table given by its ARN': [set('expected', { table: 'arn:aws:dynamodb:us-east-1:000000000000:table/fence' })],
  'wrong rules': [(s) => Object.assign(s.lambda.variables, { IDLEFENCE_POLICY: '{' }), 'fault bad-setting'],
  "Lambda's default memory": [set('lambda', { memoryMb: 128 }), 'warning little-memory'],
  'a little too little memory': [set('lambda', { memoryMb: 511 }), 'warning little-memory'],
  'a timeout of a second': [set('lambda', { timeoutSeconds: 1 }), 'warning short-timeout'],
  'just enough memory and time': [set('lambda', { memoryMb: 512, timeoutSeconds: 2 })],
  'other keys': [set('table', { hasKey: false }), 'fault wrong-key'],
  'no index': [set('table', { indexStatus: undefined }), 'fault no-index'],
  'an index being built': [set('table', { indexStatus: 'CREATING' }), 'fault index-not-ready'],
  'no expiry': [set('table', { ttlAttribute: undefined }), 'warning no-ttl'],
  'records that may not be read': [
    (s) => Object.assign(s.observer.store, { get: refuse('denied') }),
    'fault unchecked',
  ],
  'a worker that names another group': [(s) => s.edit(s.ids[0], () => ({ group: 'batch' })), 'fault other-group'],
  'no hook': [(s) => s.group.setTerminationHook(undefined), 'warning no-hook'],
  'no hook of the name given': [set('expected', { hook: 'mine' }), 'fault no-hook'],
  'a group that does not retain': [set('changes', { retainsAbandoned: false }), 'fault no-retention'],
  'a job past any hook, with retention': [runningFor(49 * HOUR)],
  'a hook that just covers the job': [
    all(continuing, set('expected', { longestJobMs: 10 * HOUR })),
    'warning no-retention',
  ],
  'a hook that ends before the job': [
    all(continuing, set('expected', { longestJobMs: 11 * HOUR })),
    'fault hook-too-short',
    'warning no-retention',
  ],
  'a running job within the hook': [all(continuing, runningFor(9 * HOUR)), 'warning no-retention'],
  'a running job past the hook': [
    all(continuing, runningFor(11 * HOUR)),
    'fault hook-too-short',
    'warning no-retention',
  ],
  'a job past any hook': [all(continuing, runningFor(49 * HOUR)), 'fault job-outlasts-hook', 'warning no-retention'],
  'a hook shorter than a few passes': [
    (s) => s.group.setTerminationHook({ ...HOOK, heartbeatTimeoutMs: MINUTE }),
    'fault hook-too-short',
    'warning no-retention',
  ],
  'protection that leaves room': [all(protect, set('changes', { desiredCapacity: 1 })), 'warning protected'],
  'protection that blocks': [all(protect, set('changes', { desiredCapacity: 0 })), 'fault protection-blocks'],
  'protection of new instances': [set('changes', { protectsNewInstances: true }), 'warning protects-new'],
  'central protection': [
    all(protect, set('changes', { protectsNewInstances: true }), set('expected', { centralProtection: true })),
  ],
  'central protection with a gap': [set('expected', { centralProtection: true }), 'fault unprotected-at-launch'],
  'suspended processes': [
    set('changes', { suspendedProcesses: ['Terminate', 'AZRebalance'] }),
    'fault suspended',
    'warning suspended',
  ],
  'a pause': [(s) => s.pause(), 'warning paused'],
  'few receives': [set('queue', { maxReceives: 1 }), 'warning few-receives'],
  'few receives, FIFO': [set('queue', { maxReceives: 4, fifo: true }), 'fault few-receives'],
  'no dead-letter queue': [set('queue', { maxReceives: undefined, fifo: true }), 'warning no-dead-letter-queue'],
  'an unreadable group item': [(s) => s.damageGroupItem(), 'fault unreadable-ledger'],
  'a failing worker': [(s) => s.fail(s.ids[0], 0), 'warning failing'],
  'no alarms': [alarms(async () => []), 'warning no-alarms'],
  'an alarm with no action': [alarms(async () => [{ name: 'a', notifies: false }]), 'warning alarms-notify-nobody'],
  'alarms that may not be read': [alarms(refuse('denied')), 'warning unchecked'],
  'a short retention': [all(runningFor(2 * HOUR), set('queue', { retentionMs: HOUR })), 'warning short-retention'],
};

test.each(Object.keys(CASES))('%s', async (name) => {
  const [change, ...expected] = CASES[name];
  const s = await setUp();
  await change(s);
  const { checks, faults } = await s.report();
  const findings = checks.flatMap((check) => check.findings);
  expect(findings.map(({ level, reason }) => `${level} ${reason}`)).toEqual(expected);
  expect(faults).toBe(expected.filter((each) => each.startsWith('fault')).length);
  expect(findings.filter(({ fix }) => !fix || fix.includes('undefined'))).toEqual([]);
});

test('names the instances without a worker, a few in text, and spares those that are launching', async () => {
  const s = await setUp(['idle', 'silent', 'orphaned', ...Array(15).fill('unknown')]);
  s.group.setDesiredCapacity(19);
  await s.advance(1000);
  const report = await s.report();
  const { findings } = report.checks.find(({ name }) => name === 'workers');
  expect(findings.map(({ reason, instances }) => [reason, instances])).toEqual([
    ['silent', [s.ids[1]]],
    ['orphaned-hold', [s.ids[2]]],
    ['unknown', s.ids.slice(3)],
  ]);
  expect(reportText(report)).toContain('and 5 more');
});

test('an instance that is booting is a warning for ten minutes, and a fault once its worker has stopped', async () => {
  const s = await setUp(['idle']);
  const found = async () => (await s.report()).checks.flatMap(({ findings }) => findings.map(gist));
  const gist = ({ level, reason }) => `${level} ${reason}`;
  s.group.setDesiredCapacity(2);
  while (s.group.inService.length < 2) await s.advance(10_000);
  expect(await found()).toEqual(['warning booting']);

  const { activitiesSince } = s.observer.autoScaling;
  s.observer.autoScaling.activitiesSince = refuse('denied');
  expect(await found()).toEqual(['fault unknown']);
  s.observer.autoScaling.activitiesSince = activitiesSince;
  await s.advance(10 * MINUTE + 1);
  expect(await found()).toEqual(['fault unknown']);

  const now = s.time.clock.now();
  s.observer.autoScaling.activitiesSince = async () =>
    s.group.inService.map(({ id }) => ({
      description: `Launching a new EC2 instance from warm pool: ${id}`,
      startedAt: now - 2 * MINUTE,
    }));
  await s.edit(s.ids[0], () => ({ heartbeatAt: now - HOUR, silentAt: now }));
  expect(await found()).toEqual(['warning booting']);
  await s.edit(s.ids[0], () => ({ heartbeatAt: now - MINUTE }));
  expect(await found()).toEqual(['fault silent', 'warning booting']);
});

test.each([
  ['bulk', ['give --queue-url to check bulk']],
  ['fence', []],
])('a hold with slots and the source %s leaves these queues unchecked: %j', async (source, subjects) => {
  const s = await setUp();
  const slots = { count: 1, started: [], minute: 0, silentAt: Number.MAX_SAFE_INTEGER };
  await s.edit(s.ids[1], () => ({ holds: { h: holdOf({ source }) }, slots: { h: slots } }));
  expect(JSON.stringify(await s.report()).match(/give --queue-url[^"]*/g) ?? []).toEqual(subjects);
});

test("a group's name stays one word in a command to paste", async () => {
  const s = await setUp();
  Object.assign(s.changes, { name: 'a b; $(c)', suspendedProcesses: ['Launch'] });
  expect(reportText(await s.report())).toContain("--auto-scaling-group-name 'a b; $(c)' --scaling-processes Launch");
});

test('a real table is told from one with no index, and from none', async () => {
  const { table, client: config } = await scene();
  const client = new DynamoDBClient(config);
  await client.send(
    new CreateTableCommand({
      TableName: 'bare',
      BillingMode: 'PAY_PER_REQUEST',
      KeySchema: [{ AttributeName: 'arn', KeyType: 'HASH' }],
      AttributeDefinitions: [{ AttributeName: 'arn', AttributeType: 'S' }],
    }),
  );
  expect(await describeTable(table, client)).toEqual({ hasKey: true, indexStatus: 'ACTIVE' });
  expect(await describeTable('bare', client)).toEqual({ hasKey: true });
  await expect(describeTable('none', client)).rejects.toMatchObject({ fault: 'not-found' });
});
