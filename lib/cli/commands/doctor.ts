import { describeAlarms } from '../../aws/alarms.ts';
import { describeTable } from '../../aws/create-table.ts';
import { functions } from '../../aws/functions.ts';
import { sqsQueue } from '../../aws/sqs-queue.ts';
import { queueNameIn } from '../../core/names.ts';
import { readSetting, type SettingName } from '../../core/settings.ts';
import { envName } from '../../core/spelling.ts';
import { oneLine } from '../../core/text.ts';
import type { Finding } from '../../fleet/findings.ts';
import type { Report } from '../../operator/doctor/doctor.ts';
import { examine } from '../../operator/doctor/doctor.ts';
import { findGroup } from '../../operator/group.ts';
import { EXIT, print, someOf } from '../output.ts';
import type { TargetOptions } from '../program/flags.ts';
import { connectToGroup } from '../target.ts';
import { span } from '../text.ts';

export interface DoctorOptions extends TargetOptions {
  readonly queueUrl?: string;
  readonly aliasArn?: string;
  readonly hook?: string;
  readonly longestJob?: string;
  readonly centralProtection?: boolean;
  readonly policy: boolean;
}

const counted = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? '' : 's'}`;

function findingLines({ reason, message, fix, instances }: Finding): string[] {
  const about = instances ? [`${reason}: ${someOf(instances)}`, message] : [`${reason}: ${message}`];
  return [...about, ...`Fix: ${fix}`.split('\n')].map((line) => `         ${oneLine(line)}`);
}

export function reportText({ group, checks, faults, warnings, longestJobMs }: Report): string {
  const lines = checks.flatMap(({ name, result, subject, findings }) => [
    `${(result === 'fault' ? 'FAULT' : result).padEnd(9)}${name}: ${oneLine(subject)}`,
    ...findings.flatMap(findingLines),
  ]);
  const jobs = longestJobMs ? `The longest job is taken to be ${span(longestJobMs)}` : 'No length of a job is known';
  const total = `${oneLine(group)}: ${counted(faults, 'fault')}, ${counted(warnings, 'warning')}.`;
  return [...lines, '', `${total} ${jobs} (--longest-job).`].join('\n');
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
  const urls = isGiven('queueUrl') ? read('queueUrl') : [];
  const examiner = {
    ...target,
    queues: new Map(urls.map((url) => [queueNameIn(url), sqsQueue(url)])),
    functions: functions(),
    describeTable: () => describeTable(table),
    describeAlarms: () => describeAlarms(target.group),
  };
  const report = await examine(await findGroup(target.autoScaling, target.group), expected, examiner);
  print(options.json, report, reportText(report));
  if (report.faults > 0) process.exitCode = EXIT.failed;
}
