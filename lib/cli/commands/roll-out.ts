// `idlefence replace` without instance ids: the flags that start, watch and steer a roll-out.
import { ec2 } from '../../aws/ec2.ts';
import { functions } from '../../aws/functions.ts';
import { SettingError } from '../../core/errors.ts';
import type { Group } from '../../core/group.ts';
import { flagOf } from '../../core/spelling.ts';
import { surgeSchema } from '../../core/surge.ts';
import { describeRollout } from '../../fleet/rollout/reasons.ts';
import type { Rollout } from '../../fleet/rollout.ts';
import { deployedRules, refuseUnseenRules } from '../../operator/deployed-rules.ts';
import { findGroup } from '../../operator/group.ts';
import {
  previewRollout,
  type RolloutPreview,
  type RolloutRequest,
  startRollout,
  steerRollout,
  watchRollout,
} from '../../operator/rollout.ts';
import { POLICY_VARIABLE, readPolicySettings } from '../../policy/settings.ts';
import { readFlag, readTimeout } from '../input.ts';
import { print, someOf, tell } from '../output.ts';
import type { TargetOptions } from '../program/flags.ts';
import { EXIT_STATUS, progressPrinter } from '../progress.ts';
import { connectToGroup, type Target } from '../target.ts';

const ACTIONS = ['outdated', 'all', 'watch', 'pause', 'resume', 'cancel'] as const;
const STARTING_FLAGS = ['surge', 'dryRun', 'ignoreHandlerRules'] as const;
type Action = (typeof ACTIONS)[number];

export interface RolloutOptions extends TargetOptions, Readonly<Partial<Record<Action, boolean>>> {
  readonly surge?: string;
  readonly dryRun?: boolean;
  readonly ignoreHandlerRules?: boolean;
  readonly wait?: boolean;
  readonly timeout?: string;
}

const NONE = 'No roll-out is under way.';
const UNATTENDED =
  'The reconciler has not worked on it for 5 minutes. It may be of an earlier release, or in shadow mode: see its log, and `idlefence doctor`. The roll-out goes on once it does, unless you call it off with `idlefence replace --cancel`.';

/** The flags among `options` that only a roll-out takes. */
export function rolloutFlagsIn(options: RolloutOptions): string[] {
  const given = [...ACTIONS, ...STARTING_FLAGS] as const;
  const flags = given.filter((name) => options[name] !== undefined).map((name) => flagOf(name));
  return options.wait === false ? [...flags, '--no-wait'] : flags;
}

function readAction(options: RolloutOptions): Action {
  const [action, other] = ACTIONS.filter((name) => options[name] && !(name === 'outdated' && options.all));
  if (!action) throw new SettingError('Give instance ids, or --outdated or --all to start a roll-out.');
  if (other) throw new SettingError(`Give only one of --${action} and --${other}.`);
  const stray = STARTING_FLAGS.find((name) => options[name] !== undefined);
  if (stray && action !== 'outdated' && action !== 'all')
    throw new SettingError(`${flagOf(stray)} needs --outdated or --all.`);
  return action;
}

async function preview(group: Group, request: RolloutRequest, target: Target): Promise<RolloutPreview> {
  const { variable, problem } = await deployedRules(group, functions());
  if (problem) tell(`This list takes no account of keep rules, which could not be read: ${problem}.`);
  const policy = readPolicySettings({}, { [POLICY_VARIABLE]: variable });
  return previewRollout(group, request, policy, { ...target, ec2: ec2() });
}

function previewLines(name: string, { sources, surge, outdated, kept, launches, obstacle }: RolloutPreview): string[] {
  const keptIds = Object.entries(kept).map(([id, why]) => `${id} (${why})`);
  return [
    `${name} launches from ${sources.join(', ')}.`,
    outdated.length > 0 && `  ${outdated.length} to replace: ${someOf(outdated)}`,
    keptIds.length > 0 && `  ${keptIds.length} kept: ${someOf(keptIds)}`,
    launches > 0 && `With a surge of ${surge}, the desired capacity first rises by ${launches}.`,
    outdated.length + keptIds.length === 0 ? 'No instance is outdated.' : obstacle,
  ].filter((line) => typeof line === 'string');
}

export async function runRollout(options: RolloutOptions): Promise<void> {
  const action = readAction(options);
  const surge = options.surge === undefined ? undefined : readFlag('--surge', options.surge, surgeSchema);
  const timeoutMs = readTimeout(options.timeout);
  const target = await connectToGroup(options);
  const { group: name } = target;
  const starts = action === 'outdated' || action === 'all';
  const group = await findGroup(target.autoScaling, name, starts);
  const describe = (rollout: Rollout | undefined): string => (rollout ? describeRollout(rollout) : NONE);

  let rollout: Rollout | undefined;
  if (starts) {
    const request = { surge, all: options.all };
    const found = await preview(group, request, target);
    const text = previewLines(name, found).join('\n');
    if (options.dryRun || found.outdated.length + Object.keys(found.kept).length === 0) {
      return print(options.json, { group: name, outcome: options.dryRun ? 'dry-run' : 'done', ...found }, text);
    }
    if (!options.ignoreHandlerRules) await refuseUnseenRules(group, functions());
    tell(text);
    rollout = await startRollout(group, request, target);
  } else if (action !== 'watch') rollout = await steerRollout(group, action, target);

  if (action !== 'watch' && !(starts && options.wait !== false)) {
    return print(options.json, { group: name, outcome: 'requested', rollout }, `In ${name}: ${describe(rollout)}`);
  }
  if (starts) tell('The roll-out goes on if you close this terminal. `idlefence replace --cancel` ends it.');
  const showProgress = progressPrinter();
  const watched = await watchRollout(name, { timeoutMs, onProgress: (now) => showProgress(describe(now)) }, target);
  const timeUp =
    watched.outcome === 'timed-out' &&
    'The time is up, and the roll-out goes on. `idlefence replace --watch` follows it.';
  const lines = [`In ${name}: ${describe(watched.rollout)}`, timeUp, watched.unattended && UNATTENDED];
  print(options.json, { group: name, ...watched }, lines.filter(Boolean).join('\n'));
  process.exitCode = EXIT_STATUS[watched.outcome];
}
