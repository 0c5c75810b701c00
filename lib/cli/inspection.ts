// The work of `status`, `explain` and `doctor`, loaded when one of them runs.
import { createLogUpdate } from 'log-update';
import { describeAlarms } from '../aws/alarms.ts';
import { describeTable } from '../aws/create-table.ts';
import { functions } from '../aws/functions.ts';
import { sqsQueue } from '../aws/sqs-queue.ts';
import { sleep } from '../core/clock.ts';
import { durationSchema } from '../core/duration.ts';
import { isTransient, messageOf } from '../core/errors.ts';
import { readSetting, type SettingName } from '../core/settings.ts';
import { envName } from '../core/spelling.ts';
import { printable } from '../core/text.ts';
import { SECOND } from '../core/timing.ts';
import { snapshotOf } from '../fleet/snapshot.ts';
import { deployedRules } from '../operator/deployed-rules.ts';
import { examine } from '../operator/doctor/doctor.ts';
import { explain } from '../operator/explain.ts';
import { findGroup } from '../operator/policy-change.ts';
import { type Status, statusOf } from '../operator/status.ts';
import { POLICY_VARIABLE } from '../policy/settings.ts';
import { EXIT, print, tell } from './command.ts';
import type { DoctorOptions, ExplainOptions, StatusOptions } from './inspect.ts';
import { explanationText, reportText, statusText } from './inspection-text.ts';
import { readFlag } from './local-options.ts';
import { loadRules } from './simulate/rules.ts';
import { connectToGroup, instanceId } from './target.ts';

/** Each look reads every record, so a watch on a large fleet keeps to some 500 reads a second. */
const intervalFor = (instances: number): number => Math.max(5, Math.ceil(instances / 500)) * SECOND;

export async function status(options: StatusOptions): Promise<void> {
  const { json, state, watch, interval } = options;
  const givenMs =
    interval === undefined ? undefined : await readFlag('--interval', interval, durationSchema('1s', '1h'));
  const target = await connectToGroup(options);
  async function look(): Promise<Status> {
    const group = await findGroup(target.autoScaling, target.group);
    const seen = statusOf(await snapshotOf(group, target), target.clock.now());
    return state ? { ...seen, instances: seen.instances.filter((instance) => instance.state === state) } : seen;
  }
  let latest = await look();
  if (!watch) return print(json, latest, json ? '' : statusText(latest, state && Number.POSITIVE_INFINITY));

  const { stdout } = process;
  const redraw = !json && stdout.isTTY && process.env.TERM !== 'dumb' && createLogUpdate(stdout, { showCursor: true });
  const unread = new AbortController();
  stdout.on('error', () => unread.abort());
  let trouble = '';
  while (!unread.signal.aborted) {
    const pauseMs = givenMs ?? intervalFor(latest.counts.total);
    const footer = `\nAs of ${new Date(latest.at).toISOString()}, every ${pauseMs / SECOND} s. ${trouble || 'Ctrl-C ends it.'}`;
    if (redraw) {
      const room = stdout.rows - statusText(latest, 0).split('\n').length - 6;
      redraw(printable(`${statusText(latest, Math.max(0, room))}\n${footer}`));
    } else if (trouble) tell(trouble);
    else print(json, latest, json ? '' : `${statusText(latest)}\n${footer}\n`);
    await sleep(target.clock, pauseMs, unread.signal);
    try {
      if (!unread.signal.aborted) latest = await look();
      trouble = '';
    } catch (error) {
      if (!isTransient(error)) throw error;
      trouble = `The last look failed: ${messageOf(error)}`;
    }
  }
}

export async function explainInstance(given: string, options: ExplainOptions): Promise<void> {
  const id = await readFlag('An instance id', given, instanceId);
  const target = await connectToGroup(options);
  const group = await findGroup(target.autoScaling, target.group);
  const { variable, ...origin } = await deployedRules(group, functions(), process.env[POLICY_VARIABLE]);
  const settings = await loadRules(options.rules, { [POLICY_VARIABLE]: variable });
  const explanation = await explain(group, { id, settings, cause: options.cause }, target);
  const [keep = [], prefer = []] = [settings.keep, settings.prefer].map((list) => list.map(({ name }) => name));
  const rules = { ...origin, file: options.rules, keep, prefer };
  print(options.json, { ...explanation, rules }, explanationText(explanation, rules));
}

export async function doctor(options: DoctorOptions): Promise<void> {
  const target = await connectToGroup(options);
  const { table } = target;
  const read = <Name extends SettingName & keyof DoctorOptions>(name: Name) =>
    readSetting(name, options[name], process.env);
  const isGiven = (name: keyof DoctorOptions): boolean => options[name] !== undefined || !!process.env[envName(name)];
  const expected = {
    table,
    policy: options.policy,
    aliasArn: read('aliasArn'),
    hook: read('hook'),
    longestJobMs: isGiven('longestJob') ? read('longestJob') : undefined,
    centralProtection: read('centralProtection'),
  };
  const queue = isGiven('queueUrl') ? sqsQueue(read('queueUrl')) : undefined;
  const examiner = {
    ...target,
    queue,
    functions: functions(),
    describeTable: () => describeTable(table),
    describeAlarms: () => describeAlarms(target.group),
  };
  const report = await examine(await findGroup(target.autoScaling, target.group), expected, examiner);
  print(options.json, report, reportText(report));
  if (report.faults > 0) process.exitCode = EXIT.failed;
}
