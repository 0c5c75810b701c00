import { functions } from '../../aws/functions.ts';
import type { Cause } from '../../core/names.ts';
import { oneLine } from '../../core/text.ts';
import { describePause } from '../../fleet/pause.ts';
import type { DeployedRules } from '../../operator/deployed-rules.ts';
import { deployedRules } from '../../operator/deployed-rules.ts';
import type { Explanation } from '../../operator/explain.ts';
import { explain } from '../../operator/explain.ts';
import { findGroup } from '../../operator/group.ts';
import { toPause } from '../../operator/pause.ts';
import { POLICY_VARIABLE } from '../../policy/settings.ts';
import { checkInstanceIds } from '../input.ts';
import { jobCells, readSources } from '../instance-text.ts';
import { print } from '../output.ts';
import type { TargetOptions } from '../program/flags.ts';
import { loadRules } from '../simulate/rules.ts';
import { connectToGroup } from '../target.ts';
import { present, span } from '../text.ts';

export interface ExplainOptions extends TargetOptions {
  readonly cause?: Cause;
  readonly rules?: string;
}

interface RuleNames extends DeployedRules {
  readonly file?: string;
  readonly keep: readonly string[];
  readonly prefer: readonly string[];
}

function rulesLines({ source, problem, file, keep, prefer }: RuleNames): string[][] {
  const names = present([
    keep.length > 0 && `keep ${keep.join(', ')}`,
    prefer.length > 0 && `prefer ${prefer.join(', ')}`,
  ]).join('; ');
  const origin = {
    function: "the function's IDLEFENCE_POLICY was read",
    environment: 'your own IDLEFENCE_POLICY is set',
    unknown: `the group's own are not known: ${problem}`,
  }[source];
  const code = file === undefined ? "any in a handler's code need --rules" : `with ${file}`;
  return [
    ['Rules', names || 'none'],
    ['', `(${origin}; ${code})`],
  ];
}

const VERDICTS: Record<Explanation['verdict'], string> = {
  kept: 'is kept',
  free: 'is free to go',
  'would-go': 'would go',
  leaving: 'is leaving',
  unguarded: 'is not guarded',
};

/** These rows are not laid out with `columns`, which would pad every line to the length of the longest. */
const facts = (rows: readonly (readonly string[])[]): string[] =>
  rows.map(([label = '', text = '']) => `  ${label.padEnd(11)}${oneLine(text)}`);

function launchText({ launchTemplate, launchConfiguration, outdated, sources, sourcesProblem }: Explanation): string {
  const template = launchTemplate && `${launchTemplate.id} version ${launchTemplate.version ?? 'unknown'}`;
  const origin = template ?? launchConfiguration ?? 'none';
  if (outdated) return `${origin}, outdated: the group launches from ${sources?.join(', ')}`;
  if (outdated === false) return `${origin}, up to date`;
  return sourcesProblem ? `${origin}. Whether it is outdated is not known: ${sourcesProblem}` : origin;
}

function jobRows({ jobs, moreJobs, at }: Explanation): string[][] {
  const rows = jobs.map((job) => {
    const [id, origin, age, estimate] = jobCells(job, at);
    return ['Job', `${id} from ${origin}, ${age}, ${estimate} (as of ${span(at - job.seenAt)} ago)`];
  });
  if (moreJobs === 0) return rows;
  return [...rows, ['Jobs', `${moreJobs}${jobs.length > 0 ? ' more' : ''}, which the record does not name`]];
}

export function explanationText(explanation: Explanation, rules: RuleNames): string {
  const { id, at, verdict, reasons, state, since, cause, demand, heartbeatAt, freeInMs } = explanation;
  const holds = explanation.holds.map(({ holder, pid, silent, jobStarts }) => {
    const jobs = jobStarts.length > 0 && `running for ${jobStarts.map((start) => span(at - start)).join(', ')}`;
    return ['Held by', present([`${holder} (process ${pid})`, silent && 'silent', jobs]).join(', ')];
  });
  // A pause that keeps the instance is among the reasons already.
  const pause = reasons.some(({ reason }) => reason === 'paused') ? undefined : toPause(explanation);
  const wants = demand ? `wants ${demand.capacity} terminated (${demand.cause})` : 'wants nothing terminated';
  return [
    `${id} ${VERDICTS[verdict]}.`,
    ...reasons.flatMap(({ reason, message, fix = '' }) => [
      '',
      `${oneLine(reason)}: ${oneLine(message)}`,
      `  What to do: ${oneLine(fix)}`,
    ]),
    '',
    ...facts([
      ['State', present([state, since !== undefined && `for ${span(at - since)}`, cause && `(${cause})`]).join(' ')],
      ['Group', `${explanation.group} ${wants}`],
      ...(pause ? [['Paused', describePause(pause)]] : []),
      ['Place', `${explanation.zone}, ${explanation.lifecycleState}`],
      ['Template', launchText(explanation)],
      ['Heartbeat', heartbeatAt === undefined ? 'none' : `${span(at - heartbeatAt)} ago`],
      ...jobRows(explanation),
      ...holds,
      ...(freeInMs === undefined ? [] : [['Free in', `about ${span(freeInMs)}, if it takes nothing new`]]),
      ...Object.entries(explanation.labels).map(([key, value]) => ['Label', `${key}=${value}`]),
      ...rulesLines(rules),
    ]),
  ].join('\n');
}

export async function explainInstance(id: string, options: ExplainOptions): Promise<void> {
  checkInstanceIds([id]);
  const target = await connectToGroup(options);
  const group = await findGroup(target.autoScaling, target.group);
  const { variable, ...origin } = await deployedRules(group, functions(), process.env[POLICY_VARIABLE]);
  const settings = await loadRules(options.rules, { [POLICY_VARIABLE]: variable });
  const explanation = await explain(
    group,
    { id, settings, cause: options.cause, ...(await readSources(group)) },
    target,
  );
  const [keep = [], prefer = []] = [settings.keep, settings.prefer].map((list) => list.map(({ name }) => name));
  const rules = { ...origin, file: options.rules, keep, prefer };
  print(options.json, { ...explanation, rules }, explanationText(explanation, rules));
}
