// `idlefence sam`: starts a local fleet, and has `sam local invoke` ask each policy of a CDK app about it.
import { mkdtempSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { quote } from 'shlex';
import type { Cause } from '../../core/names.ts';
import { SECOND } from '../../core/timing.ts';
import type { Bridge } from '../containers.ts';
import { type ServedFleet, serveFleet } from '../served-fleet.ts';
import { run, synthesize } from './programs.ts';
import { findPolicies, type PolicyFunction } from './template.ts';
import { judge } from './verdict.ts';

export interface SamOptions {
  readonly causes: readonly Cause[];
  /** By default, the CDK app of the current folder is synthesized. */
  readonly template?: string;
  /** By default, every policy is asked. */
  readonly functionName?: string;
  /** More arguments for `sam local invoke`. */
  readonly samArguments: readonly string[];
  readonly bridge?: Bridge;
  readonly signal: AbortSignal;
  onCommand(line: string): void;
  onAnswer(answer: Answer): void;
}

/** An answer that has idle instances and no others. */
export interface Answer {
  readonly stack: string;
  readonly function: string;
  readonly cause: Cause;
  readonly instanceIds: readonly string[];
}

const ATTEMPTS = 3;

async function ask(policy: PolicyFunction, cause: Cause, fleet: ServedFleet, options: SamOptions): Promise<Answer> {
  const { name, template } = policy;
  const stack = basename(template, '.template.json');
  const idle = fleet.instances.filter(({ state }) => state === 'idle').map(({ id }) => id);
  const files = ['--template', template, '--event', fleet.events[cause], '--env-vars', fleet.samVariablesFile];
  const args = ['local', 'invoke', name, ...files, ...options.samArguments];
  for (let attempt = 1; ; attempt++) {
    options.onCommand(`sam ${args.map(quote).join(' ')}`);
    const verdict = judge(await run('sam', args, options.signal), idle);
    if (verdict.kind === 'passed') return { stack, function: name, cause, instanceIds: verdict.ids };
    if (verdict.kind === 'failed' || attempt === ATTEMPTS) {
      throw new Error(`${cause}: ${name} in ${stack} failed. ${verdict.problem}`);
    }
  }
}

async function askWithFleet(policies: readonly PolicyFunction[], folder: string, options: SamOptions): Promise<void> {
  const over = new AbortController();
  const signal = AbortSignal.any([options.signal, over.signal]);
  async function askEach(fleet: ServedFleet): Promise<void> {
    for (const policy of policies) {
      for (const cause of options.causes) options.onAnswer(await ask(policy, cause, fleet, { ...options, signal }));
    }
  }
  let asking: Promise<void> | undefined;
  let settled: Promise<void> | undefined;
  try {
    await serveFleet({
      ...{ idle: 2, busy: 2, claimMs: 20 * SECOND, folder, signal, bridge: options.bridge },
      onView: () => {},
      onReady(fleet) {
        asking = askEach(fleet);
        // Its error is thrown below, once the fleet has stopped.
        settled = asking.catch(() => {}).finally(() => over.abort());
      },
    });
  } finally {
    over.abort();
    await settled;
  }
  options.signal.throwIfAborted();
  await asking;
}

/** Throws at the first answer that has no idle instance, or has a busy one, and when `signal` is aborted. */
export async function askPolicies(options: SamOptions): Promise<void> {
  // SAM mounts the function's code from here. Docker may share a project's folder with containers, and not /tmp.
  const folder = mkdtempSync('.idlefence-sam-');
  try {
    const { template, signal } = options;
    const templates = template === undefined ? await synthesize(join(folder, 'cdk.out'), signal) : [template];
    await askWithFleet(findPolicies(templates, options.functionName), folder, options);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}
