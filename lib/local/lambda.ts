import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import * as v from 'valibot';
import { SettingError } from '../core/errors.ts';
import { SECOND } from '../core/timing.ts';
import type { Summary } from '../policy/outcome.ts';
import { BUILT } from './built-files.ts';
import { LOCAL_ACCOUNT, LOCAL_REGION } from './environment.ts';
import type { HostReply, HostRequest } from './lambda-host.ts';

export interface LambdaOptions {
  readonly env: NodeJS.ProcessEnv;
  /** A module that exports `handler`. @default the built termination policy */
  readonly bundle?: string;
  readonly accountId?: string;
}

export interface Invocation extends Omit<HostReply, 'output'> {
  /** The lines that the function wrote. */
  readonly logs: readonly string[];
  /** The policy's log line about the call. */
  readonly summary?: Summary;
}

const TIMEOUT_MS = 5 * SECOND;
/** Lambda's own limit on a cold start, which the function's timeout does not cover. */
const INIT_MS = 10 * SECOND;
/**
 * These variables are removed, since they would silence or reshape the log line that tells a fault from a busy fleet.
 */
const LOG_SETTINGS = /^(POWERTOOLS_|AWS_LAMBDA_LOG_|LOG_LEVEL$)/;

const summaryLine = v.pipe(v.string(), v.parseJson(), v.looseObject({ event: v.literal('policy-call') }));

export function summaryIn(logs: readonly string[]): Summary | undefined {
  return logs.map((line) => v.safeParse(summaryLine, line)).find(({ success }) => success)?.output as Summary;
}

/** Runs a bundle as Lambda does: in sandboxes that stay warm, one invocation at a time in each. */
export class LocalLambda {
  readonly #bundle: string;
  readonly #env: NodeJS.ProcessEnv;
  readonly #functionArn: string;
  readonly #sandboxes = new Set<ChildProcess>();
  readonly #idle = new Set<ChildProcess>();

  constructor({ env, bundle = BUILT.policy, accountId = LOCAL_ACCOUNT }: LambdaOptions) {
    if (!existsSync(bundle)) throw new SettingError(`The bundle ${bundle} does not exist.`);
    this.#bundle = resolve(bundle);
    this.#env = Object.fromEntries(Object.entries(env).filter(([name]) => !LOG_SETTINGS.test(name)));
    this.#functionArn = `arn:aws:lambda:${env.AWS_REGION || LOCAL_REGION}:${accountId}:function:termination-policy`;
    this.#idle.add(this.#newSandbox());
  }

  async invoke(event: unknown): Promise<Invocation> {
    const [sandbox = this.#newSandbox()] = this.#idle;
    this.#idle.delete(sandbox);
    const { promise, resolve: settle } = Promise.withResolvers<HostReply>();
    const ended = (): void =>
      settle({ error: 'Its process ended, or ran out of time, before it answered.', output: '' });
    const timer = setTimeout(() => sandbox.kill('SIGKILL'), INIT_MS + TIMEOUT_MS);
    sandbox.once('exit', ended).once('message', settle);
    // An error in sending is ignored: it means that the sandbox has ended, which its exit reports.
    sandbox.send({ event, functionArn: this.#functionArn, timeoutMs: TIMEOUT_MS } satisfies HostRequest, () => {});

    const { output, ...result } = await promise;
    clearTimeout(timer);
    sandbox.off('exit', ended);
    if (this.#sandboxes.has(sandbox)) this.#idle.add(sandbox);
    const logs = output.split('\n').filter(Boolean);
    return { ...result, logs, summary: summaryIn(logs) };
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#sandboxes].map((sandbox) => sandbox.kill('SIGKILL') && once(sandbox, 'exit')));
  }

  #newSandbox(): ChildProcess {
    const sandbox = fork(BUILT.lambdaHost, [this.#bundle], {
      env: this.#env,
      execArgv: [],
      stdio: ['ignore', 'ignore', 'inherit', 'ipc'],
    });
    this.#sandboxes.add(sandbox);
    return sandbox.once('exit', () => {
      this.#sandboxes.delete(sandbox);
      this.#idle.delete(sandbox);
    });
  }
}
