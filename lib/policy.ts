// `idlefence/policy`: the termination policy's Lambda handler, and the rules that it can be given.
import middy from '@middy/core';
import type { AutoScalingScaleInEvent, AutoScalingScaleInResult, Context } from 'aws-lambda';
import { dynamoStore } from './aws/dynamo-store.ts';
import { systemRuntime } from './aws/runtime.ts';
import { lambdaTelemetry } from './aws/telemetry.ts';
import { METRICS } from './core/names.ts';
import { readSetting } from './core/settings.ts';
import type { Store } from './fence/ports.ts';
import { type AnsweredEvent, answerEvent, DEADLINE_MS } from './policy/call.ts';
import { failed, summarize, toFault } from './policy/outcome.ts';
import type { Request } from './policy/request.ts';
import { type PolicyOptions, type PolicySettings, readPolicySettings } from './policy/settings.ts';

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

const AT_RISK =
  '. The instance refresh may fail at its one-hour limit, which `idlefence replace --outdated` does not have.';

// These stand in for middy's own types, which import an optional package and so do not compile with skipLibCheck off.

/** What middy hands to a middleware. */
interface MiddlewareRequest {
  event: AutoScalingScaleInEvent;
  context: Context;
  response: AutoScalingScaleInResult | null | undefined;
  earlyResponse?: AutoScalingScaleInResult | null | undefined;
  error: Error | null | undefined;
  internal: Record<string, unknown>;
}

/** A middy middleware. */
interface Middleware {
  before?(request: MiddlewareRequest): unknown;
  after?(request: MiddlewareRequest): unknown;
  onError?(request: MiddlewareRequest): unknown;
  name?: string;
}

/** The termination policy's Lambda handler, which takes middy's middleware. */
export interface PolicyHandler {
  (event: AutoScalingScaleInEvent, context: Context): Promise<AutoScalingScaleInResult>;
  use(middleware: Middleware | Middleware[]): PolicyHandler;
  before(step: (request: MiddlewareRequest) => unknown): PolicyHandler;
  after(step: (request: MiddlewareRequest) => unknown): PolicyHandler;
  onError(step: (request: MiddlewareRequest) => unknown): PolicyHandler;
}

/** At most this much of a cold start counts against the first call, so that the call still has time to claim. */
const LONGEST_COUNTED_START_MS = 600;
/** This is short enough that a request whose reply was lost can be repeated in time. */
const REQUEST_TIMEOUT_MS = 500;
/** The handler keeps this much of the function's own timeout for logging and returning. */
const TIMEOUT_MARGIN_MS = 100;

/** Makes the termination policy: a middy handler that answers in time, and never throws. */
export function createHandler({ table, ...options }: HandlerOptions = {}): PolicyHandler {
  const telemetry = lambdaTelemetry();
  // Auto Scaling waits through a cold start too, so the first call's deadline counts from the start of the process.
  let startUpMs = Math.min(systemRuntime.clock.monotonic(), LONGEST_COUNTED_START_MS);
  let ready: { settings: PolicySettings; store: Store } | undefined;

  /** The settings are read in the first call, so that a wrong one gives an answer and a metric, not a failed start. */
  function setUp({ account }: Request): { settings: PolicySettings; store: Store } {
    ready ??= {
      settings: readPolicySettings(options, process.env),
      store: dynamoStore({
        table: readSetting('table', table, process.env),
        timeoutMs: REQUEST_TIMEOUT_MS,
        client: { region: process.env.AWS_REGION || account.region },
      }),
    };
    return ready;
  }

  /** Rule 7: every call leaves a log line and metrics, which tell a broken policy from a busy fleet. */
  function report(answered: AnsweredEvent, context?: Context): AutoScalingScaleInResult {
    const { request, group = 'unknown' } = answered;
    const summary = summarize(request, answered);
    const { fault, returned, wanted, inDoubt, cordoned, refreshAtRisk } = summary;
    telemetry.log({
      level: fault ? 'error' : refreshAtRisk || (inDoubt > 0 && returned < wanted) ? 'warn' : 'info',
      event: 'policy-call',
      message: `Returned ${returned} of ${wanted} wanted${fault ? `: ${fault.reason}` : ''}${refreshAtRisk ? AT_RISK : ''}`,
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
    return answered.response;
  }

  async function handle(event: AutoScalingScaleInEvent, context: Context): Promise<AutoScalingScaleInResult> {
    // The function's own timeout may have been set below Auto Scaling's.
    const remainingMs = (context.getRemainingTimeInMillis?.() ?? Number.POSITIVE_INFINITY) - TIMEOUT_MARGIN_MS;
    const deadlineMs = Math.min(DEADLINE_MS - startUpMs, remainingMs);
    startUpMs = 0;
    const ownAccountId = context.invokedFunctionArn?.split(':')[4];
    return report(await answerEvent(event, systemRuntime, setUp, { deadlineMs, ownAccountId }), context);
  }

  return middy(handle, { timeoutEarlyInMillis: 0 }).onError(({ error, context }) =>
    report({ ...failed(toFault(error)), response: { InstanceIDs: [] } }, context),
  );
}
