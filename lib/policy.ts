import middy from '@middy/core';
import type { AutoScalingScaleInEvent, AutoScalingScaleInResult, Context } from 'aws-lambda';
import { dynamoStore } from './aws/dynamo-store.ts';
import { systemRuntime } from './aws/runtime.ts';
import { lambdaTelemetry } from './aws/telemetry.ts';
import { METRICS } from './core/names.ts';
import type { Store } from './core/ports.ts';
import { readSetting } from './core/settings.ts';
import { callPolicy, DEADLINE_MS } from './policy/call.ts';
import { failed, faultOf, type Outcome } from './policy/outcome.ts';
import { parseRequest, type Request } from './policy/request.ts';
import { type PolicyOptions, type PolicySettings, readPolicySettings } from './policy/settings.ts';
import { summarize } from './policy/summary.ts';
import type { PolicyHandler } from './policy-handler.ts';

export type { Duration } from './core/duration.ts';
export type { Cause } from './core/names.ts';
export {
  closestToNextInstanceHour,
  defaultOrder,
  labelled,
  longestIdle,
  minimumAge,
  minimumIdleTime,
  newestInstance,
  oldestInstance,
  oldestLaunchTemplate,
} from './policy/rules/built-in.ts';
export type { Instance, KeepRule, PreferRule, RuleContext } from './policy/rules/rules.ts';
export type { PolicyOptions } from './policy/settings.ts';

export interface HandlerOptions extends PolicyOptions {
  /** The name of the DynamoDB table. @default `IDLEFENCE_TABLE` */
  readonly table?: string;
}

export type { PolicyHandler };

const LONGEST_CHARGED_START_MS = 600;
/** Short enough that a request whose reply was lost can be repeated in time. */
const REQUEST_TIMEOUT_MS = 500;

/** Makes the termination policy: a middy handler that answers in time, and never throws. */
export function createHandler({ table, ...options }: HandlerOptions = {}): PolicyHandler {
  const telemetry = lambdaTelemetry();
  const { clock } = systemRuntime;
  // Auto Scaling waits through a cold start too, so the first call pays for the time since the process began.
  let startUpMs = Math.min(clock.monotonic(), LONGEST_CHARGED_START_MS);
  // Read in the first call, so that a wrong setting gives an answer and a metric, not a failed start.
  let settings: PolicySettings | undefined;
  let store: Store | undefined;

  async function ask(request: Request, deadlineMs: number): Promise<Outcome> {
    const begunAt = clock.monotonic();
    settings ??= readPolicySettings(options, process.env);
    store ??= dynamoStore({
      table: readSetting('table', table, process.env),
      timeoutMs: REQUEST_TIMEOUT_MS,
      client: { region: process.env.AWS_REGION || request.account.region },
    });
    return callPolicy(
      request,
      settings,
      { ...systemRuntime, store },
      Math.round(deadlineMs - (clock.monotonic() - begunAt)),
    );
  }

  function answer(outcome: Outcome, context?: Context, request?: Request, group = 'unknown'): AutoScalingScaleInResult {
    const summary = summarize(request, outcome);
    const { fault, returned, wanted, inDoubt, cordoned, refreshAtRisk } = summary;
    telemetry.log({
      level: fault ? 'error' : refreshAtRisk || (inDoubt > 0 && returned < wanted) ? 'warn' : 'info',
      event: 'policy-call',
      message: `Returned ${returned} of ${wanted} wanted${fault ? `: ${fault.reason}` : ''}`,
      requestId: context?.awsRequestId,
      group,
      ...summary,
    });
    telemetry.publish(group, {
      [METRICS.wanted]: wanted,
      [METRICS.returned]: returned,
      [METRICS.cordoned]: cordoned,
      ...(request?.cause === 'INSTANCE_REFRESH' && { [METRICS.refreshAtRisk]: Number(refreshAtRisk) }),
      [METRICS.inDoubt]: inDoubt,
      [METRICS.faults]: fault ? 1 : 0,
    });
    return { InstanceIDs: [...outcome.chosen.keys()] };
  }

  async function handle(event: AutoScalingScaleInEvent, context: Context): Promise<AutoScalingScaleInResult> {
    const dueAt = clock.monotonic() + DEADLINE_MS - startUpMs;
    startUpMs = 0;
    const parsed = parseRequest(event, context.invokedFunctionArn?.split(':')[4]);
    if (parsed.kind === 'malformed') {
      return answer(failed({ reason: 'malformed-event', detail: parsed.problem }), context, undefined, parsed.group);
    }
    const { request } = parsed;
    // The function's own timeout may have been set below Auto Scaling's.
    const remainingMs = (context.getRemainingTimeInMillis?.() ?? Number.POSITIVE_INFINITY) - 100;
    const deadlineMs = Math.min(dueAt - clock.monotonic(), remainingMs);
    const outcome = await ask(request, deadlineMs).catch((error: unknown) => failed(faultOf(error)));
    return answer(outcome, context, request, request.group);
  }

  return middy(handle, { timeoutEarlyInMillis: 0 }).onError(({ error, context }) =>
    answer(failed(faultOf(error)), context),
  );
}
